"""A first layer that takes out what differs between scanners."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BLACK = 4 / 255
CELLS = 14  # across the image; a pixel's surroundings are three of them wide


class LocalContrast(nn.Module):
    """Each pixel against the mean of the scan around it, scaled to unit variance, and zero outside the scan.

    Haze, gain and the sector's edge dwarf the walls in raw pixels. A small network learns far sooner without them.
    """

    shrink: Tensor
    enlarge: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        # As matrices, pooling and enlarging take a fraction of the time of PyTorch's kernels for one channel.
        shrink = F.avg_pool1d(F.avg_pool1d(torch.eye(size), max(1, size // CELLS)), 3, 1, 1)
        enlarge = F.interpolate(torch.eye(shrink.shape[1])[None], size, mode="linear")[0]
        self.register_buffer("shrink", shrink, persistent=False)
        self.register_buffer("enlarge", enlarge, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            lit = (images / BLACK).clamp_(max=1)
            to_the_left = lit.cumsum(-1)
            # A black cavity is in the scan too: it has something lit on both sides.
            in_scan = torch.minimum(to_the_left, lit.add_(to_the_left[..., -1:]).sub_(to_the_left)).clamp_(0, 1)
            around = _resampled(images, self.shrink) / (_resampled(in_scan, self.shrink) + 1e-4)
            contrast = (images - _resampled(around, self.enlarge)).mul_(in_scan)
            variance = contrast.square().sum((2, 3), keepdim=True) / (in_scan.sum((2, 3), keepdim=True) + 1)
            return contrast * (variance + 1e-5).rsqrt()


def _resampled(images: Tensor, matrix: Tensor) -> Tensor:
    return matrix.T @ (images @ matrix)
