import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy.ndimage import gaussian_filter
from torch.nn import functional as F

from cineloop.batches import augment
from cineloop.batches.pool import to_images
from cineloop.batches.randaugment import OPERATIONS, apply_operations, randaugment

PIXELS = (gaussian_filter(np.random.default_rng(0).random((112, 112)), 1) * 400 - 90).clip(5, 230).astype(np.uint8)
IMAGE = to_images(torch.from_numpy(PIXELS)[None])


def moved(*matrix):
    return lambda picture: picture.transform(picture.size, Image.Transform.AFFINE, matrix)


# At level 0.7, about the picture's centre.
PILLOW = {
    "brightness": lambda picture: ImageEnhance.Brightness(picture).enhance(0.68),
    "contrast": lambda picture: ImageEnhance.Contrast(picture).enhance(0.68),
    "sharpness": lambda picture: ImageEnhance.Sharpness(picture).enhance(0.68),
    "colour": lambda picture: ImageEnhance.Color(picture).enhance(0.68),
    "posterize": lambda picture: ImageOps.posterize(picture, 6),
    "solarize": lambda picture: ImageOps.solarize(picture, 77),
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "rotate": lambda picture: picture.rotate(21),
    "shear_x": moved(1, 0.21, -0.21 * 56, 0, 1, 0),
    "shear_y": moved(1, 0, 0, 0.21, 1, -0.21 * 56),
    "translate_x": moved(1, 0, 0.21 * 112, 0, 1, 0),
    "translate_y": moved(1, 0, 0, 0, 1, 0.21 * 112),
    "identity": lambda picture: picture,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_matches_pillow(name):
    operation, level, sign = (torch.tensor(value).view(1, 1, 1, 1) for value in (OPERATIONS.index(name), 0.7, 1.0))
    ours = apply_operations(IMAGE, operation, level, sign)[0, 0].numpy() * 255
    difference = np.abs(ours - np.asarray(PILLOW[name](Image.fromarray(PIXELS))))[1:-1, 1:-1]
    assert np.quantile(difference, 0.99) <= 1.5  # Pillow rounds at each stage


@pytest.mark.parametrize("view", [augment.shift, augment.strong, augment.narrowed, randaugment])
def test_each_image_has_its_own_draws(view):
    torch.manual_seed(0)
    images = IMAGE.repeat(16, 1, 1, 1)
    seen = view(images, 56)
    assert seen.shape == (16, 1, 56, 56)
    assert 0 <= seen.min() <= seen.max() <= 1
    assert len(seen.flatten(1).unique(dim=0)) == 16
    assert torch.equal(images[3], IMAGE[0])


def test_a_flip_takes_some_images_and_leaves_others():
    torch.manual_seed(0)
    seen = augment.flip(IMAGE.repeat(200, 1, 1, 1), 112)
    flipped, kept = ((seen == each).flatten(1).all(1) for each in (IMAGE.flip(-1), IMAGE))
    assert (flipped ^ kept).all()
    assert 70 < flipped.sum() < 130


def test_warp_matches_pytorchs_grid():
    matrices = augment.random_affine(IMAGE, degrees=30, zoom=1.5, stretch=1.2, shift=0.2)
    expected = F.grid_sample(IMAGE, F.affine_grid(matrices, [1, 1, 56, 56], align_corners=False), align_corners=False)
    torch.testing.assert_close(augment.warp(IMAGE, matrices, 56), expected, atol=1e-4, rtol=0)
