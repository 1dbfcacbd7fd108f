"""Where in a still a network found its reasons."""

from typing import cast

import numpy as np
import torch
from torch.nn import functional as F

from cineloop.batches.precision import run_in_batches
from cineloop.networks.classifier import Classifier
from cineloop.networks.ensemble import members_of


@torch.no_grad()
def grad_cam(network: Classifier, stills: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Grad-CAM (Selvaraju et al. 2020) of one class a still, (stills, height, width), each scaled to 0-1.

    The head is linear in the feature map's mean, so the gradients that weigh the channels are the head's own weights.
    """
    if not len(stills):
        return np.zeros(stills.shape, np.float32)
    members = cast(list[Classifier], members_of(network))
    maps = run_in_batches(
        lambda images: torch.stack([F.conv2d(m.encoder(images), m.head.weight[..., None, None]) for m in members]).sum(
            0
        ),
        stills,
        members[0].head.weight.device,
    )
    chosen = maps.cpu()[np.arange(len(stills)), classes.tolist()].relu()[:, None]
    enlarged = F.interpolate(chosen, stills.shape[1:], mode="bilinear")[:, 0]
    return (enlarged / enlarged.amax((1, 2), keepdim=True).clamp_min(1e-12)).numpy()
