"""Reading a dataset: tables as Polars frames, pixels as arrays."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from cineloop.dataset import migration
from cineloop.dataset.parts import PIXELS_A_READ, READERS, gather_rows, read_rows, read_table, stream_rows
from cineloop.dataset.storage import Store, absolute
from cineloop.errors import InputError
from cineloop.labels import READY_MADE, Label, Split
from cineloop.schemas.manifest import FORMAT_VERSION, Manifest
from cineloop.sources.cells import KEPT
from cineloop.sources.clips import CLIP_FRAMES
from cineloop.sources.layouts.tmed2_schemes import DEFAULT_SCHEME, as_flags, chosen_scheme
from cineloop.sources.stills import Preprocessing

FOLDERS = ("manifests", "tables", "stills", "clips", "videos", "masks", "receipts", "forgotten")
COMMON_COLUMNS = ("image", "patient", "study", "split", "pixel_hash")
STILL_COLUMNS = (*COMMON_COLUMNS, "view", "diagnosis", "clip_length", "fps")
VIDEO_COLUMNS = (*COMMON_COLUMNS, "frames", "height", "width", "fps", "grade", "maneuver")
MASK_COLUMNS = (*COMMON_COLUMNS, "frame", "frames", "height", "width", "spacing_y_mm", "spacing_x_mm", "view")
CLIP_LENGTH = pl.col("clip_frames").list.len().fill_null(1).cast(pl.Int32).alias("clip_length")
HIDE = "hide_"
AT_VERSION = r"(.+)@(\d{1,9})"


class Clips(NamedTuple):
    """A clip of fewer than 16 frames repeats its last, and a still is a clip of one."""

    pixels: np.ndarray  # uint8 (n, 16, 112, 112)
    lengths: np.ndarray  # (n,)
    seconds: np.ndarray  # float32 (n, 16), from the first frame; NaN where the frame rate is unknown


def manifest_name(version: int) -> str:
    return f"manifests/{version:06}.json"


def versions(store: Store) -> list[int]:
    stems = (name.removeprefix("manifests/").removesuffix(".json") for name in store.names("manifests", ".json"))
    return [int(stem) for stem in stems if stem.isdecimal()]


def is_dataset(location: str) -> bool:
    """Whether a local folder holds one, or the start of one. It may be given in place of raw files."""
    return any(any(Path(location).glob(pattern)) for pattern in (manifest_name(1), "receipts/*.parquet"))


def _why_not(store: Store) -> str:
    if store.names("receipts", ".parquet"):
        return " yet: its first ingest did not finish. Run that `cineloop ingest` again, which goes on from there."
    return f"{'' if store.exists() else ': nothing is there'}. Make one with `cineloop ingest SOURCE DATASET`."


def apply_scheme(images: pl.DataFrame, folds: pl.DataFrame, drop_leaks: bool) -> pl.DataFrame:
    """The images that one scheme's rows of the folds table use, with its splits and without the labels it hides."""
    hidden = [name for name in images.columns if HIDE + name in folds.columns]
    folds = folds.select("image", *(pl.col(HIDE + name).alias(f"_{name}") for name in hidden), _=pl.struct("split"))
    used = (
        images.join(folds, on="image", how="left", maintain_order="left")
        .with_columns(
            *(pl.when(pl.col(f"_{name}")).then(None).otherwise(name).alias(name) for name in hidden),
            split=pl.when(pl.col("_").is_not_null()).then(pl.col("_").struct["split"]).otherwise("split"),
        )
        .filter(pl.col("split").is_not_null())[images.columns]
    )
    if not drop_leaks:
        return used
    rank = pl.col("split").cast(pl.Enum(Split)).to_physical()
    return used.with_columns(_leaks=rank < rank.max().over("pixel_hash")).filter(
        ~pl.col("_leaks").any().over("patient")
    )[images.columns]


@dataclass(frozen=True)
class Dataset:
    """One version of a dataset, which never changes.

    Rows come in an order that depends on their pixels alone, a patient's together. Ids depend on the pseudonym
    key, so a seeded choice should start from this order, not from sorted ids.
    """

    store: Store
    manifest: Manifest

    @classmethod
    def open(cls, location: str | os.PathLike[str], version: int | None = None) -> Self:
        """The newest version, unless one is named, here or as `LOCATION@3`. An open dataset is given back."""
        if isinstance(location, cls) and version is None:
            return location
        store = Store(absolute(location))
        found = versions(store)
        if not found and version is None and (named := re.fullmatch(AT_VERSION, store.location)):
            return cls.open(named[1], int(named[2]))
        if not found:
            raise InputError(f"{store.location} is not a dataset{_why_not(store)}")
        if version is not None and version not in found:
            raise InputError(f"{store.location} has no version {version}: its newest is {max(found)}.")
        name = manifest_name(version or max(found))
        try:
            fields = json.loads(store.read(name))
            if fields["format_version"] <= FORMAT_VERSION:
                return cls(store, migration.manifest(fields))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{store.path(name)} is damaged. Remove it to go back to the version before.") from None
        raise InputError(
            f"{store.location} has format {fields['format_version']}, and this cineloop reads up to format "
            f"{FORMAT_VERSION}. Use the cineloop that wrote it, or ingest the source into a new dataset."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.manifest)  # without the cached table

    def __fspath__(self) -> str:
        return self.location

    @property
    def location(self) -> str:
        return self.store.location

    @property
    def version(self) -> int:
        return self.manifest.version

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def marks(self) -> list[str]:
        """What names this version in a spreadsheet, which could take a fingerprint for a number: now, and earlier."""
        return [f"v{self.version}-{it[:8]}" for it in (self.fingerprint, *self.manifest.former_fingerprints)]

    @property
    def synthetic(self) -> bool:
        return self.manifest.synthetic

    @property
    def layouts(self) -> tuple[str, ...]:
        return self.manifest.layouts

    @property
    def schemes(self) -> tuple[str, ...]:
        """The split schemes that can be chosen."""
        return self.manifest.schemes or (DEFAULT_SCHEME,)

    @property
    def labels(self) -> dict[str, Label]:
        """By name. `stills()`, `videos()` and `masks()` have a column for each. A ready-made one may be all null."""
        return {label.name: label for label in (*READY_MADE, *self.manifest.labels)}

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.manifest.preprocessing)

    @property
    def mask_classes(self) -> tuple[str, ...]:
        return self.manifest.mask_classes

    @property
    def kept_columns(self) -> tuple[str, ...]:
        return self.manifest.kept_columns

    @cached_property
    def images(self) -> pl.DataFrame:
        """The images table as it is stored, with every label and under no scheme."""
        return migration.images(read_table(self.store, self.manifest.images), self.manifest)

    @property
    def excluded(self) -> pl.DataFrame | None:
        """The images that a sheet has put away, with the labels and splits that would come back with them."""
        return read_table(self.store, self.manifest.excluded) if self.manifest.excluded else None

    @property
    def records(self) -> pl.DataFrame:
        """`images`, then `excluded`."""
        excluded = self.excluded
        return self.images if excluded is None else pl.concat([self.images, excluded])

    @property
    def folds(self) -> pl.DataFrame:
        return migration.folds(read_table(self.store, self.manifest.folds))

    def stills(self, scheme: str | None = None, **flags: int) -> pl.DataFrame:
        """One row a still that the scheme uses. The unlabelled pool is the rows whose split is train."""
        return self._public(self.used(scheme, **flags).with_columns(CLIP_LENGTH), STILL_COLUMNS)

    def videos(self, scheme: str | None = None, **flags: int) -> pl.DataFrame:
        """One row a cine that is stored whole. It shares its `image` with the still of its first frame."""
        return self._public(self.used(scheme, **flags).drop_nulls("video_part"), VIDEO_COLUMNS)

    def masks(self, scheme: str | None = None, **flags: int) -> pl.DataFrame:
        """One row an annotated frame, of a still (`frames` is 1) or of a video."""
        rows = self.used(scheme, **flags).drop_nulls("mask_part").rename({"mask_frames": "frame"}).explode("frame")
        return self._public(rows, MASK_COLUMNS)

    def used(self, scheme: str | None = None, **flags: int) -> pl.DataFrame:
        """The images table under one scheme, given by its name or by TMED-2's flags."""
        if (scheme := scheme or chosen_scheme(flags)) not in self.schemes:
            choices = "; ".join(map(as_flags, self.schemes))
            fix = f"It has: {choices}." if self.manifest.schemes else "Only TMED-2 has them, so leave both out."
            raise InputError(f"{self.location} has no {as_flags(scheme)}. {fix}")
        return apply_scheme(self.images, self.folds.filter(scheme=scheme), self.manifest.drop_leaks)

    def pixels(
        self, images: Sequence[str] | pl.Series, positions: Sequence[int] | np.ndarray | None = None
    ) -> np.ndarray:
        """Those stills, in that order, as uint8 (n, 112, 112).

        `positions`, one an image, choose other frames of their clips, and wrap around at a clip's length.
        """
        rows = self._look_up(images, "still_part", "still_row", "clip_part", "clip_row", "clip_frames")
        position = pl.lit(0 if positions is None else pl.Series(positions, dtype=pl.Int64)) % CLIP_LENGTH
        in_clip = pl.when(position > 0)
        rows = rows.select(
            part=in_clip.then("clip_part").otherwise("still_part"),
            row=in_clip.then(pl.col("clip_row") + position).otherwise("still_row"),
        ).with_row_index("place")
        size = self.preprocessing.still_size
        out = np.empty((len(rows), size, size), np.uint8)

        def read(part: pl.DataFrame) -> None:
            read_rows(self.store, part["part"][0], part["row"].to_numpy(), out, part["place"].to_numpy())

        with ThreadPoolExecutor(READERS) as threads:
            list(threads.map(read, rows.partition_by("part")))
        return out

    def clips(self, images: Sequence[str] | pl.Series) -> Clips:
        """The clips of those images, in that order."""
        images = pl.Series(images, dtype=pl.String)
        rows = self._look_up(images, "still_part", "clip_frames", "fps").with_columns(CLIP_LENGTH)
        lengths = rows["clip_length"].to_numpy()
        positions = np.minimum(np.arange(CLIP_FRAMES), lengths[:, np.newaxis] - 1)
        each = np.arange(len(rows)).repeat(CLIP_FRAMES)
        numbers = pl.col("clip_frames").list
        seconds = rows[each].select((numbers.get(pl.lit(positions.ravel())) - numbers.first()) / pl.col("fps"))
        pixels = self.pixels(images.gather(each), positions.ravel())
        return Clips(
            pixels.reshape(*positions.shape, *pixels.shape[1:]),
            lengths,
            seconds.to_numpy().astype(np.float32).reshape(positions.shape),
        )

    def frames(self, image: str, chosen: Sequence[int] | None = None, chunk: int = 32) -> Iterator[np.ndarray]:
        """A video's frames, or only the chosen ones in that order, as uint8 (up to `chunk`, height, width) arrays."""
        part, count, *shape = self._look_up([image], "video_part", "frames", "height", "width").row(0)
        chosen = range(count) if chosen is None else [int(frame) for frame in chosen]
        if not all(0 <= frame < count for frame in chosen):
            raise IndexError(f"{image} has {count} frames")
        rows = stream_rows(self.store, part, chosen, tuple(shape))
        while frames := [frame for (frame,) in islice(rows, chunk)]:
            yield np.stack(frames)

    def annotated(self, masks: pl.DataFrame) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each of those rows of `masks()`, in order: the frame and its mask, both uint8 (height, width)."""
        stored = self._look_up(masks["image"], "mask_part", "mask_row", "mask_frames", "height", "width")
        batch = (pl.col("height").cast(pl.Int64) * pl.col("width")).cum_sum() // (4 * PIXELS_A_READ)
        for some in stored.with_columns(masks["frame"], batch=batch).partition_by("batch", include_key=False):
            rows = some.rows()
            places = [(part, first + numbers.index(number)) for part, first, numbers, *_, number in rows]
            for (frame, mask), (*_, height, width, _) in zip(gather_rows(self.store, places), rows, strict=True):
                yield frame.reshape(height, width), mask.reshape(height, width)

    def _public(self, rows: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        columns = list(dict.fromkeys([*columns, *self.labels]))
        kept = (name for name in self.kept_columns if name not in columns)  # unless it has since become a label
        return rows.select(*columns, *(pl.nth(rows.get_column_index(KEPT + name)).alias(name) for name in kept))

    def _look_up(self, images: Sequence[str] | pl.Series, *columns: str) -> pl.DataFrame:
        asked = pl.Series("image", images, dtype=pl.String).to_frame()
        rows = asked.join(self.images.select("image", *columns), on="image", how="left", maintain_order="left")
        if len(missing := rows.filter(pl.col(columns[0]).is_null())):
            kind = columns[0].removesuffix("_part")
            raise InputError(f"{self.location} has no {kind} with the id {missing['image'][0]}.")
        return rows.select(columns)


open_dataset = Dataset.open
