import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from cineloop.tasks.study.attention import Studies, attention_losses
from cineloop.tasks.study.multitask import multitask_loss


def test_equation_1_worked_example_with_missing_and_super_class_labels():
    diagnosis = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.2, 0.2, 0.6]]).log().requires_grad_()
    view = torch.tensor([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5], [0.1, 0.4, 0.5]]).log().requires_grad_()
    allowed = torch.tensor([[1, 0, 0, 1, 0, 0], [0, 0, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1]]).bool()
    weights = torch.tensor([[2.0, 1.0], [0.5, 1.0], [1.0, 4.0]])
    loss = multitask_loss(diagnosis, view, allowed, weights, gamma=3)
    by_hand = 2 * math.log(0.5) + 0.5 * math.log(0.8) + 3 * (math.log(0.6) + 4 * math.log(0.9))
    assert loss.item() == pytest.approx(-by_hand / 3)
    loss.backward()
    assert (diagnosis.grad.abs().sum(1) > 1e-5).tolist() == [True, True, False]
    assert (view.grad.abs().sum(1) > 1e-5).tolist() == [True, False, True]


@given(st.integers(0, 1000))
def test_attention_is_samils_formula(seed):
    torch.manual_seed(seed)
    outputs, relevance, truth = torch.randn(4, 5, 3 + 2 + 2), torch.rand(4, 5), torch.randint(3, (4,))
    guided, free, guide = outputs[..., -2].softmax(1), outputs[..., -1].softmax(1), (relevance / 0.1).softmax(1)
    attention = guided * free / (guided * free).sum(1, keepdim=True)
    by_study = F.cross_entropy(torch.einsum("si,sic->sc", attention, outputs[..., :3]), truth)
    expected = by_study, (guide * (guide / guided).log()).sum(1).mean()
    torch.testing.assert_close(attention_losses(outputs, relevance, truth), expected)


def test_a_bag_holds_its_own_studys_images_and_mostly_the_relevant_ones():
    torch.manual_seed(0)
    rows = torch.tensor([[0, 1, 2, 3, 4], [5, 6, -1, -1, -1]])
    studies = Studies(rows, torch.tensor([0, 1]), torch.tensor([1.0, 0, 1, 0, 1, 0, 1]))
    long, short = (studies.bags(torch.full((200,), study), 3) for study in (0, 1))
    assert all(len(set(bag)) == 3 and max(bag) <= 4 for bag in long.tolist())
    assert 0.95 < (long % 2 == 0).float().mean() < 1
    assert all(set(bag) == {5, 6} for bag in short.tolist())
