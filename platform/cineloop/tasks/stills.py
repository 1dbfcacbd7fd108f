"""A dataset's stills on a worker's device, for the tasks that classify them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl
import psutil
import torch

from cineloop.batches import augment
from cineloop.batches.pool import Pool
from cineloop.batches.randaugment import randaugment
from cineloop.batches.worker import Worker
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.methods.fixmatch import FixMatch
from cineloop.methods.supervised import Labelled, Supervised
from cineloop.sources.clips import CLIP_FRAMES, clip_of
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.classifier_settings import PseudoLabelSettings
from cineloop.tasks.settings import planned

AUGMENTATIONS: Mapping[str, augment.Augmentation] = {
    "none": augment.unchanged,
    "flip": augment.flip,
    "shift": augment.shift,
    "strong": augment.strong,
    "narrowed": augment.narrowed,
    "randaugment": randaugment,
}
POOL_SHARE_OF_MEMORY = 0.25
STILLS_AT_A_TIME = 16_384
FRAMES_AN_ANSWER = 8
FRAMES_WORTH_HOLDING = 100_000  # 1.25 GB; with more files than that, one frame of each


def stored_outputs(
    run: Callable[[np.ndarray], np.ndarray], dataset: Dataset, images: pl.Series, positions: np.ndarray | None = None
) -> np.ndarray:
    """One row an image, or a frame of its clip, reading a part of the dataset at a time."""
    parts = (slice(start, start + STILLS_AT_A_TIME) for start in range(0, len(images), STILLS_AT_A_TIME))
    return np.concatenate([run(dataset.pixels(images[p], None if positions is None else positions[p])) for p in parts])


def stored_means(
    run: Callable[[np.ndarray], np.ndarray], dataset: Dataset, rows: pl.DataFrame, frames: int
) -> np.ndarray:
    """For each row of `Dataset.stills`, the mean output over that many frames of its clip."""
    file, position = _spread(rows["clip_length"].to_numpy(), frames)
    return _means(stored_outputs(run, dataset, rows["image"].gather(file), position), file)


def scan_means(run: Callable[[np.ndarray], np.ndarray], scans: Sequence[Scan], frames: int) -> np.ndarray:
    """What `stored_means` would give, had these been ingested."""
    clips = [clip_of(scan).stills if frames > 1 else [to_still(scan.first_frame)] for scan in scans]
    file, position = _spread(np.array([len(clip) for clip in clips]), frames)
    return _means(run(np.stack([clips[index][place] for index, place in zip(file, position, strict=True)])), file)


def _spread(lengths: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Each frame to read, as its clip and its position there: evenly spread, from the first."""
    counts = lengths.clip(max=frames)
    file, turn = np.nonzero(np.arange(frames) < counts[:, None])
    return file, turn * lengths[file] // counts[file]


def _means(outputs: np.ndarray, file: np.ndarray) -> np.ndarray:
    sums = np.stack([np.bincount(file, column) for column in outputs.T], 1)
    return (sums / np.bincount(file)[:, None]).astype(outputs.dtype)


def with_frames(rows: pl.DataFrame, most: int = CLIP_FRAMES) -> pl.DataFrame:
    """Rows of `Dataset.stills`, each as often as the others, with a `position` in its clip.

    So a cine shows several frames, and counts no more than a still. Where all cannot be held, files start at
    different frames, so that the whole beat is still seen.
    """
    longest = int(rows["clip_length"].to_numpy().max(initial=1))
    count = max(1, min(most, longest, FRAMES_WORTH_HOLDING // max(1, len(rows))))
    repeated = rows[np.arange(len(rows)).repeat(count)]
    file, turn = np.divmod(np.arange(len(repeated)), count)
    return repeated.with_columns(position=file + turn * repeated["clip_length"].to_numpy() // count)


def load_labelled(dataset: Dataset, frames: pl.DataFrame, target: pl.Expr, worker: Worker) -> Labelled:
    """From `with_frames`."""
    pixels = torch.from_numpy(dataset.pixels(frames["image"], frames["position"].to_numpy()))
    return Labelled(pixels.to(worker.device), frames.select(target).to_series().to_torch().to(worker.device))


def load_pool(dataset: Dataset, stills: pl.DataFrame, worker: Worker, gigabytes: float | None = None) -> Pool:
    """This worker's share of the stills' frames, of which no more is held at a time than its memory allows."""
    frames = with_frames(stills.select("image", "clip_length"))
    mine = frames[worker.shard(len(frames))] if len(frames) >= worker.count else frames
    images, positions = mine["image"], mine["position"].to_numpy()
    capacity = max(1, int(pool_bytes(worker, gigabytes) // dataset.preprocessing.still_size**2))
    return Pool(lambda rows: dataset.pixels(images[rows], positions[rows]), len(mine), capacity, worker.device)


def pool_bytes(worker: Worker, gigabytes: float | None) -> float:
    if gigabytes:
        return gigabytes * 2**30
    memory = psutil.virtual_memory().total
    if worker.device.type == "cuda":
        return POOL_SHARE_OF_MEMORY * min(torch.cuda.get_device_properties(worker.device).total_memory, memory)
    return POOL_SHARE_OF_MEMORY * memory * torch.get_num_threads() / (psutil.cpu_count() or 1)


def with_pseudo_labels(
    supervised: Supervised,
    settings: PseudoLabelSettings,
    dataset: Dataset,
    pool: pl.DataFrame,
    classes: Sequence[str],
    quotas: torch.Tensor | None = None,
) -> FixMatch:
    batch_size = planned(settings.unlabeled_batch_size)
    check_batch(batch_size, "--unlabeled-batch-size", supervised.worker)
    return FixMatch(
        supervised,
        load_pool(dataset, pool, supervised.worker, settings.pool_gigabytes),
        classes=classes,
        batch_size=batch_size,
        weak=AUGMENTATIONS[settings.weak_augmentation],
        strong=AUGMENTATIONS[settings.strong_augmentation],
        threshold=settings.threshold,
        weight=settings.unlabeled_weight,
        teacher=settings.teacher,
        quotas=quotas,
    )


def check_batch(batch_size: int, flag: str, worker: Worker) -> None:
    if batch_size < worker.count:
        raise InputError(f"{flag} {batch_size} cannot be divided among {worker.count} workers. Raise it, or use fewer.")
