"""Selects the device and the numeric precision."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray

from al_loop.exceptions import ConfigurationError, ModelError

_MPS_OUT_OF_MEMORY = "MPS backend out of memory"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceContext:
    """A device, and whether its matrix products run in bfloat16."""

    device: torch.device
    mixed_precision: bool

    @classmethod
    def from_name(cls, name: str | None = None) -> DeviceContext:
        """Select the device `name`. If it is None, select a usable GPU, or else the CPU."""
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        try:
            device = torch.device(name or accelerator or "cpu")
        except RuntimeError:
            raise ConfigurationError(
                f"`device` must be cpu, cuda, cuda:N or mps, got {name!r}."
            ) from None
        if device.type != "cpu" and (
            accelerator is None
            or accelerator.type != device.type
            or (device.index or 0) >= torch.accelerator.device_count()
        ):
            raise ConfigurationError(f"This machine has no device {name!r}. Omit `device`.")
        if device.type != "cpu" and (problem := _find_device_problem(device)):
            if name:
                raise ConfigurationError(f'{problem} Install another build, or set `device="cpu"`.')
            _warn_once(f"{problem} Using the CPU instead.")
            device = torch.device("cpu")
        return cls(device, _has_native_bfloat16(device))

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def supports_int8(self) -> bool:
        instruction_set = torch.backends.cpu.get_cpu_capability()
        return self.is_cpu and not self.mixed_precision and instruction_set in ("AVX2", "AVX512")

    @property
    def supports_varlen_attention(self) -> bool:
        """Whether FlashAttention can process sentences of different lengths in one kernel."""
        return (
            self.device.type == "cuda"
            and self.mixed_precision
            and _has_native_bfloat16(self.device)  # A Ray worker takes the driver's precision.
            and torch.version.hip is None
            and torch.backends.cuda.is_flash_attention_available()
        )

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision)

    def to_device(self, array: NDArray[Any]) -> torch.Tensor:
        """Copy `array` to the device. A copy to CUDA is asynchronous."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def iter_fallback_batch_sizes(batch_size: int) -> Iterator[int]:
    """Yield `batch_size`, then halve it after each out-of-memory error.

    Raises:
        ModelError: The caller requests another size after 1.
    """
    while batch_size:
        yield batch_size
        batch_size //= 2
    raise ModelError(
        'The GPU is out of memory at batch size 1. Free its memory, or pass `device="cpu"`.'
    )


@contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    """Suppress a GPU's out-of-memory error. MPS raises it as a plain `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, torch.OutOfMemoryError) or _MPS_OUT_OF_MEMORY in str(error)):
            raise


def _find_device_problem(device: torch.device) -> str | None:
    """Return why this build of torch cannot compute on `device`, or None if it can.

    torch reports a GPU as available even if it has no kernels for its architecture.
    """
    try:
        matrix = torch.ones(2, 2, device=device)
        if device.type == "mps":
            torch.linalg.eigh(matrix)  # Older releases of torch do not implement it on MPS.
        matrix.sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"torch {torch.__version__} cannot compute on the device {device}: {cause}."
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return False
