"""Keeping a step's memory for the next step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
# Where glibc's own thresholds settle in a program with large arrays. Once they have been set, they stop adapting.
USUAL = {TRIM_THRESHOLD: 2**26, MMAP_THRESHOLD: 2**25, MMAP_MAX: 2**16}
KEEPING = {TRIM_THRESHOLD: -1, MMAP_MAX: 0}


@contextmanager
def memory_kept(device: torch.device) -> Iterator[None]:
    """glibc hands each large tensor back to the kernel, which must clear it again: a fifth of a CPU step's time."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option in KEEPING.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in USUAL.items():
            libc.mallopt(*option)
        libc.malloc_trim(0)
