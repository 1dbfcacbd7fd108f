from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from cineloop.networks import winograd


def with_gradients(convolve, features, weight, incoming):
    output = convolve(features.requires_grad_(), weight.requires_grad_())
    return [each.double() for each in (output, *torch.autograd.grad(output, [features, weight], incoming))]


@given(
    st.tuples(st.integers(1, 5), st.integers(1, 6), st.integers(1, 13), st.integers(1, 13)),
    st.integers(1, 6),
    st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_any_shape_in_any_parts_equals_pytorchs_convolution_in_double_precision(shape, outputs, layout):
    torch.manual_seed(0)
    shapes = shape, (outputs, shape[1], 3, 3), (shape[0], outputs, *shape[2:])
    features, weight, incoming = (torch.randn(each).contiguous(memory_format=layout) for each in shapes)

    def ours(features, weight):
        return winograd.Winograd.apply(features.permute(0, 2, 3, 1), weight).permute(0, 3, 1, 2)

    expected = with_gradients(
        lambda *both: F.conv2d(*both, padding=1), features.double(), weight.double(), incoming.double()
    )
    with patch.object(winograd, "VALUES_AT_ONCE", 200):
        torch.testing.assert_close(with_gradients(ours, features, weight, incoming), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("channels", "side", "stride", "bf16", "chosen"),
    [
        (256, 14, 1, False, True),
        (256, 14, 1, True, False),
        (256, 14, 2, False, False),
        (128, 7, 1, False, False),
        (32, 112, 1, False, False),
    ],
)
def test_the_layer_takes_it_only_where_it_pays_and_never_for_a_prediction(channels, side, stride, bf16, chosen):
    torch.manual_seed(0)
    layer, features = winograd.Convolution(channels, 8, stride), torch.randn(2, channels, side, side)
    spy = patch.object(winograd.Winograd, "apply", wraps=winograd.Winograd.apply)
    with spy as apply, torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        torch.testing.assert_close(layer(features).relu_(), layer.eval()(features).relu(), atol=1e-4, rtol=0)
    assert apply.call_count == chosen
