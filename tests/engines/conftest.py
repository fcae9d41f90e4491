"""The engines name the GPU in a few calls that move no token. Here those go to the CPU."""

from types import SimpleNamespace

import pytest
import torch

pytest.register_assert_rewrite("moe_reference", "serving", "training")


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    zeros = torch.zeros

    def zeros_on_cpu(*shape, device=None, **options):
        return zeros(*shape, device="cpu" if device == "cuda" else device, **options)

    properties = SimpleNamespace(multi_processor_count=32)
    monkeypatch.setattr(torch, "zeros", zeros_on_cpu)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
