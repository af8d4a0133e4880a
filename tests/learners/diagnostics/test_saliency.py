import torch
from captum.attr import GuidedBackprop, LayerGradCam

from learners.backbones.factory import create_backbone, resolve_backbone
from learners.diagnostics.saliency import compute_grad_cam, compute_guided_gradients


def test_grad_cam_and_guided_gradients_equal_captum():
    torch.manual_seed(0)
    spec = resolve_backbone("conv4", 64, pretrained=False)
    backbone = create_backbone(spec, "fp32").eval()
    network = torch.nn.Sequential(backbone, torch.nn.Linear(spec.width, 1))
    images = 255 * torch.rand(3, 3, 64, 64)

    reference = LayerGradCam(network, backbone.network[3])
    expected_heatmaps = reference.attribute(images, 0, relu_attributions=True)
    heatmaps = compute_grad_cam(network, images, backbone, spec.width)
    assert heatmaps.any()
    torch.testing.assert_close(heatmaps, expected_heatmaps[:, 0])

    expected_gradients = GuidedBackprop(network).attribute(images.clone().requires_grad_(), 0)
    gradients = compute_guided_gradients(network, images)
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-10, rtol=1e-4)


def test_grad_cam_has_one_value_per_patch_for_a_transformer():
    spec = resolve_backbone("test_vit", 64, pretrained=False)
    backbone = create_backbone(spec, "fp32").eval()
    images = 255 * torch.rand(2, 3, 64, 64)
    heatmaps = compute_grad_cam(lambda batch: backbone(batch)[:, 0], images, backbone, spec.width)
    assert heatmaps.shape == (2, 4, 4)
    assert heatmaps.any()
