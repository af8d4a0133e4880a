import torch

from learners.backbones.factory import create_backbone, resolve_backbone


def test_ensemble_concatenates_the_normalized_features_of_its_members():
    spec = resolve_backbone("conv4+test_resnet", 32, pretrained=False)
    ensemble = create_backbone(spec, "fp32").eval()
    images = 255 * torch.rand(2, 1, 32, 32)
    features = [torch.nn.functional.normalize(member(images)) for member in ensemble.network]
    torch.testing.assert_close(ensemble(images), 10 * torch.cat(features, dim=1))
    assert ensemble(images).shape == (2, spec.width)
