import pytest
import torch

from learners.engine.runtime import configure_numerics
from tests.builders import CUDA


def test_gpu_numerics_are_explicit_and_then_restored():
    def read_settings():
        cudnn = torch.backends.cudnn
        return cudnn.deterministic, cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()

    before = read_settings()
    with configure_numerics(CUDA):
        assert read_settings() == (True, False, True)
    assert read_settings() == before


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="needs torch 2.14")
def test_gpu_operators_need_no_compiler(monkeypatch):
    native = torch.backends.python_native
    monkeypatch.setattr(type(native), "available_dsls", ["triton"])
    with configure_numerics(CUDA):
        assert not native.triton.enabled
    assert native.triton.enabled
