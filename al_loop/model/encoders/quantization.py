"""Quantizes frozen layers to 8-bit integers, for x86 CPUs without bfloat16."""

import scipy.linalg
import torch
from torch import Tensor, nn

from al_loop.model.encoders.transformer_layer import TransformerLayer

# Outlier activations would leave the other inputs no precision. A Hadamard rotation of each block
# of this many inputs distributes the outliers; the weights are rotated to match.
_BLOCK_SIZE = 32
# Weights keep 7 bits, since AVX2 adds pairs of 8-bit products in 16 bits and would saturate.
_WEIGHT_LEVELS = 63


class Int8Linear(nn.Module):
    """A quantized linear layer with one scale per token, so outputs are batch-independent."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._rotation = torch.tensor(scipy.linalg.hadamard(_BLOCK_SIZE) / _BLOCK_SIZE**0.5).float()
        weight = self._rotate_blocks(linear.weight)
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-12) / _WEIGHT_LEVELS
        quantized = (weight / self._scales[:, None]).round().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(quantized, None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = self._rotate_blocks(inputs)
        peak = torch.maximum(rotated.amax(dim=1, keepdim=True), -rotated.amin(dim=1, keepdim=True))
        scales = peak.clamp_(min=1e-12) / 127
        quantized = torch.addcdiv(torch.tensor(128.5), rotated, scales).to(torch.uint8)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(quantized, 1.0, 128),
            *(self._weight, self._scales, self._zero_points),
            *(None, 1.0, 0, torch.float32, "none", [], ""),  # no bias, float out, nothing fused
        )
        if self._bias is None:
            outputs.mul_(scales)
        else:
            torch.addcmul(self._bias, outputs, scales, out=outputs)
        return outputs.view(*inputs.shape[:-1], -1)

    def _rotate_blocks(self, vectors: Tensor) -> Tensor:
        return (vectors.reshape(-1, _BLOCK_SIZE) @ self._rotation).view(-1, vectors.shape[-1])


def quantize_layer(layer: TransformerLayer) -> None:
    """Replace the linear modules of `layer` by `Int8Linear`, which is not trainable."""
    for name, module in layer.named_children():
        if isinstance(module, nn.Linear) and module.in_features % _BLOCK_SIZE == 0:
            setattr(layer, name, Int8Linear(module))
