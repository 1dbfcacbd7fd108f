import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from cineloop.networks.contrast import LocalContrast
from cineloop.networks.layers import BatchNorm


@given(
    st.tuples(st.integers(2, 5), st.integers(1, 15), st.integers(2, 7), st.integers(1, 7)),
    st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_batch_norm_equals_pytorchs(shape, layout):
    torch.manual_seed(0)
    features = (3 + 2 * torch.randn(shape)).contiguous(memory_format=layout).requires_grad_()
    incoming, weight, bias = torch.randn(shape), *torch.randn(2, shape[1])

    def results(kind):
        norm = kind(shape[1], momentum=0.3)
        norm.load_state_dict(norm.state_dict() | {"weight": weight, "bias": bias})
        output = F.leaky_relu_(norm(features))
        gradients = torch.autograd.grad(output, [features, *norm.parameters()], incoming)
        return output, gradients, norm.state_dict(), norm.eval()(features)

    torch.testing.assert_close(results(BatchNorm), results(nn.BatchNorm2d), atol=1e-4, rtol=1e-4)


def test_local_contrast_equals_pooling_and_enlarging_and_is_zero_outside_the_scan():
    in_scan = F.pad(torch.ones(3, 1, 56, 36), (10, 10))
    images = (0.1 + torch.rand(3, 1, 56, 56, generator=torch.Generator().manual_seed(0))) * in_scan
    light, area = (F.avg_pool2d(F.avg_pool2d(each, 4), 3, 1, 1) for each in (images, in_scan))
    expected = (images - F.interpolate(light / (area + 1e-4), 56, mode="bilinear")) * in_scan
    expected /= (expected.square().sum((2, 3), keepdim=True) / (56 * 36 + 1) + 1e-5).sqrt()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(LocalContrast(56)(images), expected, atol=1e-4, rtol=0)
