from unittest.mock import Mock

import pytest
import torch

from al_loop.exceptions import ConfigurationError
from al_loop.model import device as device_module
from al_loop.model.device import DeviceContext, suppress_out_of_memory

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
NO_EIGH = (
    "The operator 'aten::_linalg_eigh.eigenvalues' is not currently implemented for the MPS device"
)


def simulate_accelerator(monkeypatch, device_type):
    """Report a GPU of `device_type`, whose probe tensor is allocated on the CPU."""
    device_module._warn_once.cache_clear()
    accelerator = torch.device(device_type)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: accelerator)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", Mock(return_value=torch.ones(2, 2)))


@pytest.mark.parametrize(
    ("device_type", "function", "error", "cause"),
    [
        ("cuda", "torch.ones", RuntimeError(f"{NO_KERNEL}\nFor debugging, ..."), NO_KERNEL),
        ("mps", "torch.linalg.eigh", NotImplementedError(f"{NO_EIGH}. If you want ..."), NO_EIGH),
    ],
)
def test_gpu_without_kernels_falls_back_to_cpu(
    monkeypatch, caplog, device_type, function, error, cause
):
    simulate_accelerator(monkeypatch, device_type)
    monkeypatch.setattr(function, Mock(side_effect=error))
    assert DeviceContext.from_name() == DeviceContext.from_name() == DeviceContext.from_name("cpu")
    [message] = caplog.messages
    assert message.endswith(f"{device_type}: {cause}. Using the CPU instead.")
    with pytest.raises(ConfigurationError, match=cause):
        DeviceContext.from_name(device_type)


def test_working_gpu_is_selected(monkeypatch, caplog):
    simulate_accelerator(monkeypatch, "mps")
    assert DeviceContext.from_name().device.type == "mps"
    assert not caplog.messages


def test_only_out_of_memory_errors_are_suppressed():
    for error in (torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS ...)")):
        with suppress_out_of_memory():
            raise error
    with pytest.raises(RuntimeError, match="no kernel image"), suppress_out_of_memory():
        raise RuntimeError(NO_KERNEL)
