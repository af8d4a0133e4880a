import pytest
import torch

from learners.backbones.factory import create_backbone, get_architecture, resolve_backbone
from learners.diagnostics.flops import count_backbone_operations, count_operations


def test_backbone_operations_are_37_billion_for_40_densenet121_images():
    spec = resolve_backbone("densenet121", 128, pretrained=False)
    assert round(40 * count_backbone_operations(spec) / 1e9, 1) == 37.0


@pytest.mark.parametrize("name", ["conv4", "test_resnet", "test_convnext", "test_efficientnet"])
def test_backbone_operations_equal_fvcore(name, monkeypatch):
    # On import, fvcore compiles unrelated losses with a function that torch 2.16 does not have.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    from fvcore.nn import FlopCountAnalysis

    spec = resolve_backbone(name, 64, pretrained=False)
    network = get_architecture(spec).build(64, None).eval()
    counts = FlopCountAnalysis(network, torch.zeros(1, 3, 64, 64)).by_operator()
    assert count_backbone_operations(spec) == counts["conv"] + counts["linear"]


def test_backbone_operations_include_attention_for_a_transformer():
    spec = resolve_backbone("test_vit", 64, pretrained=False)
    backbone = create_backbone(spec, "fp32")
    blocks = backbone.network.blocks
    token_count = 17
    weight_count = sum(weight.numel() for weight in blocks.parameters() if weight.ndim == 2)
    patch_embedding_operations = 16 * 768 * spec.width
    attention_operations = len(blocks) * 2 * token_count**2 * spec.width
    expected = patch_embedding_operations + token_count * weight_count + attention_operations
    assert count_backbone_operations(spec) == expected
    assert count_operations(lambda: backbone(torch.zeros(1, 3, 64, 64))) == expected


def test_backward_pass_counts_twice_the_forward_pass_for_a_grouped_convolution():
    layer = torch.nn.Conv2d(8, 8, 3, groups=8)
    inputs = torch.zeros(1, 8, 6, 6, requires_grad=True)
    assert count_operations(lambda: layer(inputs).sum().backward()) == 3 * 8 * 16 * 9
