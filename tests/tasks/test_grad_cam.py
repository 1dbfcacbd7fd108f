import numpy as np
import torch
from torch.nn import functional as F

from cineloop.batches.pool import to_images
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.grad_cam import grad_cam
from cineloop.tasks.study.network import StudyNetwork


def test_saliency_is_grad_cam_as_autograd_computes_it():
    torch.manual_seed(0)
    network, features = StudyNetwork(SHAPES["tiny"], views=2).eval(), []
    stills, classes = np.random.default_rng(0).integers(255, size=(6, 112, 112), dtype=np.uint8), np.arange(6) % 3
    with network.encoder.register_forward_hook(lambda module, inputs, output: features.append(output)):
        logits = network(to_images(torch.from_numpy(stills)))
    (gradients,) = torch.autograd.grad(logits[np.arange(6), classes].sum(), features)
    maps = (gradients.mean((2, 3), keepdim=True) * features[0]).sum(1, keepdim=True).relu().detach()
    expected = F.interpolate(maps, 112, mode="bilinear")[:, 0].numpy()
    assert expected.any()
    peaks = expected.max((1, 2), keepdims=True).clip(min=1e-12)
    np.testing.assert_allclose(grad_cam(network, stills, classes), expected / peaks, atol=1e-4)
