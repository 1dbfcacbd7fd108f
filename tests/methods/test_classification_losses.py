import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from torch.nn import functional as F

from cineloop.batches.worker import Worker
from cineloop.methods.fixmatch import pseudo_label_loss, within_quota
from cineloop.methods.supervised import super_class_loss
from tests import toy


def test_a_super_class_sums_probabilities_not_logits():
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.15, 0.25]]).log() + 7
    allowed = torch.tensor([[False, False, True, True, True]])
    assert super_class_loss(logits, allowed, torch.ones(1)).item() == pytest.approx(-math.log(0.7))


@given(st.integers(0, 1000))
def test_exact_labels_give_weighted_cross_entropy(seed):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = torch.randn(9, 4, generator=generator) * 5, torch.randint(4, (9,), generator=generator)
    weights = torch.tensor([5.0, 5.0, 1.0, 1.0])
    expected = F.cross_entropy(logits, labels, weight=weights, reduction="sum") / 9
    torch.testing.assert_close(super_class_loss(logits, F.one_hot(labels, 4).bool(), weights[labels]), expected)


def test_a_hopeless_guess_still_has_finite_gradients():
    logits = torch.tensor([[500.0, -500.0, -500.0]], requires_grad=True)
    super_class_loss(logits, torch.tensor([[False, True, True]]), torch.ones(1)).backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[1.0, -0.5, -0.5]]), atol=1e-4, rtol=0)


def test_pseudo_labels_count_only_when_confident_but_divide_by_the_whole_batch():
    weak = torch.tensor([[0.97, 0.03], [0.6, 0.4], [0.02, 0.98], [0.01, 0.99]]).log().requires_grad_()
    strong = torch.tensor([[0.5, 0.5], [0.1, 0.9], [0.75, 0.25], [0.2, 0.8]]).log().requires_grad_()
    loss, rates = pseudo_label_loss(weak, strong, 0.95)
    loss.backward()
    assert loss.item() == pytest.approx(-(math.log(0.5) + math.log(0.25) + math.log(0.8)) / 4)
    assert rates.tolist() == [0.25, 0.5]
    assert weak.grad is None


def test_a_quota_keeps_each_classs_surest_guesses():
    logits = torch.tensor([[3.0, 0], [90, 0], [0, 1], [1, 0], [80, 0], [0, 2], [2, 0], [4, 0]])
    assert within_quota(logits, torch.tensor([0.25, 0.5])).tolist() == [0, 1, 1, 0, 1, 1, 0, 0]


@pytest.mark.parametrize("teacher", ["average", "same-pass"])
def test_fixmatch_is_its_equation(teacher, full_precision):
    torch.manual_seed(0)
    method = toy.fixmatch(Worker(), threshold=0.5, teacher=teacher)
    network = method.network.eval()
    average = copy.deepcopy(network)
    average.head.weight.data.neg_()
    images, labels, weak, strong = batch = method.draw()
    with torch.no_grad():
        guesses = (average if teacher == "average" else network)(weak).argmax(1)
        on_labelled, on_strong = (softmax(network(each).numpy(), axis=1) for each in (images, strong))
    expected = -np.log(on_labelled[range(8), labels]).mean() - 0.7 * np.log(on_strong[range(8), guesses]).mean()
    assert method.loss(batch, average)[0].item() == pytest.approx(expected, rel=1e-5)
