import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cineloop.batches.pool import Pool
from cineloop.batches.worker import Worker
from cineloop.tasks.chambers.masked_frames import MaskedFrames, with_background
from cineloop.tasks.chambers.segmentation import Consistency, Segmentation, segmentation_losses


def thresholding(level):
    """A network that calls every pixel above `level` the structure."""
    network = nn.Conv2d(1, 2, 1)
    network.load_state_dict(
        {"weight": torch.tensor([0.0, 50]).view(2, 1, 1, 1), "bias": torch.tensor([0, -50.0 * level])}
    )
    return network


def segmentation(network, frames, validation=None):
    return Segmentation(
        network,
        Worker(),
        train=frames,
        validation=frames if validation is None else validation,
        classes=["LV"],
        batch_size=2,
        augment=lambda images, coverage, classes: (images, coverage),
        cross_entropy_weight=1,
    )


def stripes(bright, drawn):
    """A frame for each pair: how many of its eight columns are bright, and how many are in its mask."""
    pixels, masks = (255 * (torch.arange(8).expand(8, 8) < torch.tensor(n).view(-1, 1, 1)) for n in (bright, drawn))
    return MaskedFrames(pixels.byte(), masks.byte()[:, None])


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_the_loss_on_hard_masks_is_monais(weight):
    from monai.losses import DiceCELoss

    torch.manual_seed(0)
    logits, labels = torch.randn(3, 4, 9, 9), torch.randint(4, (3, 9, 9))
    expected = DiceCELoss(to_onehot_y=True, softmax=True, lambda_ce=weight)(logits, labels[:, None])
    coverage = F.one_hot(labels).permute(0, 3, 1, 2)[:, 1:].float()
    assert segmentation_losses(logits, coverage, weight).mean().item() == pytest.approx(expected.item(), abs=1e-5)


def test_a_partly_covered_pixel_is_not_pushed_to_one_side():
    torch.manual_seed(0)
    coverage = torch.rand(2, 2, 6, 6) / 2
    exact = with_background(coverage).log()
    for sharpness in (0.7, 1.5):
        assert (segmentation_losses(exact, coverage, 0) < segmentation_losses(sharpness * exact, coverage, 0)).all()


def test_validation_is_the_mean_dice_of_frames_with_the_structure(full_precision):
    method = segmentation(thresholding(0.5), stripes(bright=[4, 2, 3], drawn=[4, 6, 0]))
    assert method.validate(method.network) == pytest.approx({"dice": 0.75, "dice/LV": 0.75})


def test_other_frames_pull_the_network_toward_its_average_once_the_weight_has_risen(full_precision):
    """Annotated frames are black and white, so only the grey pool can tell the two thresholds apart."""
    network, average = thresholding(0.6), thresholding(0.4)
    grey = torch.full((1, 8, 8), 128, dtype=torch.uint8).numpy()
    pool = Pool(lambda rows: grey[rows], 1, 1, torch.device("cpu"))
    method = Consistency(segmentation(network, stripes([4], [4])), pool, batch_size=2, weight=1)

    def pull(step, teacher):
        method.advance(step, 100)
        return -torch.autograd.grad(method.loss(method.draw(), teacher)[0], network.bias)[0][1].item()

    assert pull(0, average) == pytest.approx(0, abs=1e-4)
    assert pull(50, average) > 0.5
    assert pull(50, copy.deepcopy(network)) < 0
