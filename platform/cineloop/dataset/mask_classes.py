"""Naming a dataset's mask values, and checking four-chamber names against anatomy."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from cineloop.dataset.decode import SET_ASIDE
from cineloop.dataset.parts import stream_rows
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.labels import Structure
from cineloop.schemas.tables import Stored
from cineloop.sources.skipped import Reason

LV, LA, RA, RV = CHAMBERS = (Structure.LV, Structure.LA, Structure.RA, Structure.RV)
MASK_COLUMNS = [column for column in Stored.column_names() if column.startswith("mask_")]
UNNAMED = "class"
MOST_UNNAMED = 16
VIDEOS_CHECKED, FRAMES_CHECKED = 12, 24
CLEAR_FILLING = 10  # grey levels by which one side brightens more than the other


def name_masks(given: Sequence[str], earlier: Sequence[str], others_have_masks: bool) -> list[str]:
    """The names of the values from 1 up, from those `given` for this source and the dataset's `earlier` ones."""
    if not all(name.strip() for name in given):
        raise InputError("--mask-classes has an empty name. Name each value from 1 up.")
    given = [name.upper() if name.upper() in Structure.__members__ else str(name) for name in given]
    if len(set(given)) < len(given):
        raise InputError(f"--mask-classes names a class twice: {' '.join(given)}.")
    earlier = [name for name in earlier if not name.removeprefix(UNNAMED).isdecimal()]
    if others_have_masks and any(old != new for old, new in zip(earlier, given, strict=False)):
        raise InputError(
            f"The dataset's masks are {' '.join(earlier)}, and this source's are {' '.join(given)}. One value would "
            "mean two things. Ingest this source into a dataset of its own."
        )
    return max(given, earlier, key=len) if others_have_masks else given or earlier


def without_unnamed_values(jobs: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs without the masks that have a value which names no class, and those as a table of SET_ASIDE."""
    tops = jobs["mask_top"]
    wrong = (tops > (len(names) or MOST_UNNAMED)).fill_null(False)
    fault = (
        f"has the value {{}}, and {len(names)} class(es) are named. Masks must hold 0 for background and 1, 2, ... for "
        "the classes that --mask-classes names."
    )
    if wrong.sum() > max(1, tops.count() / 2):  # then the names are wrong
        raise InputError(f"A mask {fault.format(tops.max())}")
    rows = [
        (stamp, Reason.BAD_MASK.value, f"It {fault.format(top)}", None)
        for stamp, top in jobs.select("mask_stamp", "mask_top").filter(wrong).iter_rows()
    ]
    return jobs.with_columns(pl.when(~wrong).then(pl.col(MASK_COLUMNS))), pl.DataFrame(rows, SET_ASIDE, orient="row")


def stored_names(top: int | None, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(names or (f"{UNNAMED}{value}" for value in range(1, top + 1))) if top else ()


def check_anatomy(store: Store, images: pl.DataFrame, names: Sequence[str]) -> str | None:
    """What is wrong, if most of a few four-chamber bubble studies disagree with these names or are mirrored."""
    if not set(CHAMBERS) <= set(names):
        return None
    videos = images.drop_nulls(["mask_part", "video_part"]).head(VIDEOS_CHECKED)
    faults = Counter(_fault(store, video, list(names)) for video in videos.iter_rows(named=True))
    sound = faults.pop(None, 0)
    return faults.most_common(1)[0][0] if faults.total() > sound else None


def _fault(store: Store, video: dict[str, Any], names: list[str]) -> str | None:
    shape = video["height"], video["width"]
    [(_, mask)] = stream_rows(store, video["mask_part"], [video["mask_row"]], shape)
    inside = {chamber: mask == names.index(chamber) + 1 for chamber in CHAMBERS}
    if not all(region.any() for region in inside.values()):
        return None
    centres = {chamber: np.argwhere(region).mean(axis=0) for chamber, region in inside.items()}
    down, across = ({chamber: centre[axis] for chamber, centre in centres.items()} for axis in (0, 1))
    misnamed = f"With values 1 up read as {' '.join(names)}, {{}}. Give the right order with --mask-classes."
    if max(down[LV], down[RV]) > min(down[LA], down[RA]):
        return misnamed.format("an atrium lies nearer the apex than a ventricle")
    if (across[LV] > across[RV]) != (across[LA] > across[RA]):
        return misnamed.format("each atrium lies under the other side's ventricle")

    chosen = np.linspace(0, video["frames"] - 1, FRAMES_CHECKED).astype(int).tolist()
    frames = stream_rows(store, video["video_part"], chosen, shape)
    greys = np.array([(frame[inside[RA]].mean(), frame[inside[LA]].mean()) for (frame,) in frames])
    right, left = (greys - greys.min(axis=0)).mean(axis=0)
    if left > right + CLEAR_FILLING:
        return misnamed.format("contrast fills the left atrium before the right")
    if across[RA] > across[LA]:
        return "The right heart lies on the picture's right, not its left. Add --mirror, or drop it if it was given."
    return None
