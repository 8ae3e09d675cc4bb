import pytest
import torch

GPU = torch.accelerator.current_accelerator(check_available=True)
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(GPU is None, reason="there is no GPU")]


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=needs_gpu)])
def device(request):
    return "cpu" if request.param == "cpu" else GPU.type
