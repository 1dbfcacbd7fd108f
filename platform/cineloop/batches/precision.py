"""Number format and memory layout, chosen from the hardware."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from cineloop.batches.pool import to_images

# Few enough on a CPU that a layer's output stays in its cache.
IMAGES_AT_ONCE = {"cpu": 64, "cuda": 512}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_fast_bf16(device: torch.device) -> bool:
    """Only where the hardware multiplies bf16 matrices itself: emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_amx_tile_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    """For network passes alone: augmentation and losses stay in fp32. A CUDA graph cannot use the cast cache."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device), cache_enabled=False)


def place(network: nn.Module, device: torch.device) -> None:
    keeps_layout = any(getattr(module, "keeps_layout", False) for module in network.modules())
    network.to(device, memory_format=torch.preserve_format if keeps_layout else torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def run_in_batches(network: Callable[[Tensor], Tensor], pixels: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Outputs on `device` for any number of uint8 images, (count, height, width)."""
    batches = torch.as_tensor(pixels).split(IMAGES_AT_ONCE[device.type])
    return torch.cat([network(to_images(batch.to(device))) for batch in batches])
