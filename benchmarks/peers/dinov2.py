"""Frozen DINOv2-small features with ridge regression, given our pairing, the true views and the validation split."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional as F

from cineloop.networks.pretrained import IMAGENET_MEAN, IMAGENET_STD

ALPHAS = np.logspace(0, 6, 13)


@torch.no_grad()
def features(stills: np.ndarray) -> np.ndarray:
    """Of uint8 (count, size, size), at the encoder's own 224 pixels: the class token, and the mean of the patches."""
    from transformers import AutoModel

    encoder, found = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for batch in torch.from_numpy(stills).split(16):
        images = (F.interpolate(batch[:, None] / 255, 224, mode="bicubic") - IMAGENET_MEAN) / IMAGENET_STD
        tokens = encoder(pixel_values=images.expand(-1, 3, -1, -1)).last_hidden_state
        found.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    return torch.cat(found).numpy()


def poolings(features: np.ndarray, partners: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """From (studies, stills, features), sorted by view, and each still's partner, to one row a study."""
    gaps = abs(features - np.take_along_axis(features, partners[..., None], 1))
    contents = {"mean": features, "mean and difference of pairs": np.concatenate([features, gaps], 2)}
    for name, values in contents.items():
        by_view = values.reshape(len(values), 2, -1, values.shape[2]).mean(2)
        yield name, by_view.mean(1)
        yield f"{name}, by view", by_view.reshape(len(values), -1)
        yield from ((f"{name}, of view {view + 1} alone", by_view[:, view]) for view in range(2))


def best_ridge(
    tables: dict[str, np.ndarray],
    truth: np.ndarray,
    splits: np.ndarray,
    loss: Callable[[np.ndarray, np.ndarray], float],
) -> tuple[str, np.ndarray]:
    """The pooling and penalty with the least loss on validation, and its answers for every study."""
    train, val, tried = splits == "train", splits == "val", {}
    for (name, table), alpha in product(tables.items(), ALPHAS):
        table = (table - table[train].mean(0)) / table[train].std(0)
        tried[f"{name}; alpha {alpha:.0f}"] = Ridge(alpha).fit(table[train], truth[train]).predict(table)
    return min(tried.items(), key=lambda each: loss(truth[val], each[1][val]))
