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


def stored_outputs(run: Callable[[np.ndarray], np.ndarray], dataset: Dataset, images: pl.Series) -> np.ndarray:
    """One row an image, reading a part of the dataset at a time."""
    starts = range(0, len(images), STILLS_AT_A_TIME)
    return np.concatenate([run(dataset.pixels(images.slice(start, STILLS_AT_A_TIME))) for start in starts])


def load_labelled(dataset: Dataset, rows: pl.DataFrame, column: str, labels: Sequence[str], worker: Worker) -> Labelled:
    indices = rows[column].cast(pl.String).cast(pl.Enum(labels)).to_physical().to_list()
    pixels = torch.from_numpy(dataset.pixels(rows["image"]))
    return Labelled(pixels.to(worker.device), torch.tensor(indices, dtype=torch.long, device=worker.device))


def load_pool(dataset: Dataset, images: pl.Series, worker: Worker, gigabytes: float | None = None) -> Pool:
    """This worker's share of the images, of which no more is held at a time than its memory allows."""
    mine = images[worker.shard(len(images))] if len(images) >= worker.count else images
    if gigabytes:
        room = gigabytes * 2**30
    elif worker.device.type == "cuda":
        on_device = torch.cuda.get_device_properties(worker.device).total_memory
        room = POOL_SHARE_OF_MEMORY * min(on_device, psutil.virtual_memory().total)
    else:
        room = (
            POOL_SHARE_OF_MEMORY * psutil.virtual_memory().total * torch.get_num_threads() / (psutil.cpu_count() or 1)
        )
    capacity = max(1, int(room // dataset.preprocessing.still_size**2))
    return Pool(lambda rows: dataset.pixels(mine[rows]), len(mine), capacity, worker.device)


def with_pseudo_labels(
    supervised: Supervised,
    settings: PseudoLabelSettings,
    dataset: Dataset,
    pool: pl.Series,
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
