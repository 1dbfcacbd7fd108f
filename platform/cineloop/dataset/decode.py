"""A worker's part of an ingest: a chunk of files to Parquet parts and a receipt."""

import hashlib
import io
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from PIL import Image

from cineloop.dataset.parts import PartWriter, new_name
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.storage import S3, Store
from cineloop.errors import InputError
from cineloop.schemas.tables import Receipts
from cineloop.sources.scan import Reason, Scan, Skipped, open_scan
from cineloop.sources.stills import STILL_SIZE, to_still

STILLS_A_GROUP = 64
READ_AHEAD_BYTES = 2**15
PREVIEWS_A_REASON = 24
# What the next run tries again, since the cause may lie outside the file.
PASSING_REASONS = (Reason.UNREADABLE, Reason.CORRUPT, Reason.UNSUPPORTED, Reason.TOO_LARGE)
# For the ledger and `inspect`. A preview may show a name, so these go to the driver and not into the dataset.
SET_ASIDE = {"stamp": pl.String, "reason": pl.String, "detail": pl.String, "preview": pl.Binary}

Fields = dict[str, Any]


class SetAside:
    """Rows of SET_ASIDE."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str, bytes | None]] = []
        self._previews = Counter[str]()

    def add(self, stamp: str, skipped: Skipped) -> None:
        jpeg = io.BytesIO()
        if skipped.preview is not None and self._previews[skipped.reason] < PREVIEWS_A_REASON:
            self._previews[skipped.reason] += 1
            Image.fromarray(skipped.preview).save(jpeg, "JPEG", quality=85)
        self.rows.append((stamp, skipped.reason.value, skipped.detail, jpeg.getvalue() or None))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class Decoder:
    """Holds all that a worker on another node needs, besides the source."""

    store: Store
    pseudonyms: Pseudonyms
    root: str
    real_names: dict[str, str]
    mirror: bool

    def __call__(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """`chunk` has `file`, `mask`, `whole`, `origin`, `stamp` and `mask_stamp`. Returns a table of SET_ASIDE."""
        for folder in (self.root, self.store.location):
            if not folder.startswith(S3) and not Path(folder).is_dir():
                raise InputError(
                    f"A worker cannot see {folder}. On a cluster, use a folder that every node has, or s3://."
                )
        self._read_ahead(chunk["file"])
        receipts, set_aside = [], SetAside()
        still_schema = {"image": pa.string(), "pixels": pa.binary(STILL_SIZE**2)}
        with (
            PartWriter(self.store, "stills", still_schema, STILLS_A_GROUP) as stills,
            PartWriter(self.store, "masks", {"pixels": pa.binary(), "mask": pa.binary()}) as masks,
        ):
            for job in chunk.iter_rows(named=True):
                receipt: Fields = {"origin": job["origin"], "stamp": job["stamp"]}
                try:
                    with self._on_disk(job["file"]) as path:
                        as_filed = open_scan(path)
                        scan = as_filed.mirrored() if self.mirror else as_filed
                        if job["mask"] or (job["whole"] and scan.frame_count > 1):
                            receipt |= self._store_frames(scan, job, masks, set_aside)
                        receipt |= self._store_still(scan, as_filed, job, stills)
                except Skipped as skipped:
                    set_aside.add(job["stamp"], skipped)
                    if skipped.reason in PASSING_REASONS:
                        continue
                    receipt["reason"] = skipped.reason.value
                receipts.append(receipt)
        if receipts:
            with self.store.writing(new_name("receipts")) as file:
                pl.DataFrame(receipts, Receipts.create_empty().schema).write_parquet(file)
        return pl.DataFrame(set_aside.rows, SET_ASIDE, orient="row")

    def _store_still(self, scan: Scan, as_filed: Scan, job: Fields, stills: PartWriter) -> Fields:
        still = to_still(scan.first_frame).tobytes()
        pixel_hash = digest(still)
        patient = self.pseudonyms.of_id("patient", scan.patient_id)
        study = self.pseudonyms.of_id("study", scan.study_id)
        # Free of the source's own place, so that a moved folder, or a DICOM file sent twice, adds nothing.
        content = pixel_hash if scan is as_filed else digest(to_still(as_filed.first_frame).tobytes())
        image = self.pseudonyms.of("image", scan.instance_id or job["file"], patient, study, content)
        spacing_y, spacing_x = scan.spacing_mm or (None, None)
        return {
            "image": image,
            "patient_tag": patient,
            "study_tag": study,
            "pixel_hash": pixel_hash,
            "still_part": stills.name,
            "still_row": stills.append(image.encode(), still),
            "frames": scan.frame_count,
            "height": scan.first_frame.shape[0],
            "width": scan.first_frame.shape[1],
            "fps": scan.fps,
            "spacing_y_mm": spacing_y,
            "spacing_x_mm": spacing_x,
        }

    def _store_frames(self, scan: Scan, job: Fields, masks: PartWriter, set_aside: SetAside) -> Fields:
        """A cine's frames and a scan's masks, in one pass."""
        content = hashlib.sha256()

        def stored(frame: np.ndarray) -> np.ndarray:
            content.update(pixels := frame.tobytes())
            video.append(pixels)
            return frame

        with PartWriter(self.store, "videos", {"pixels": pa.binary(scan.first_frame.size)}) as video:
            frames = map(stored, scan.frames()) if scan.frame_count > 1 else scan.frames()
            receipt = self._try_masks(scan, frames, job, masks, set_aside) if job["mask"] else {}
            for _ in frames:
                pass
        return receipt | ({"video_part": video.name, "video_hash": content.hexdigest()[:32]} if video.rows else {})

    def _try_masks(
        self, scan: Scan, frames: Iterator[np.ndarray], job: Fields, masks: PartWriter, set_aside: SetAside
    ) -> Fields:
        """A bad mask costs only itself. It is tried again once it changes, or at once if it could not be read."""
        try:
            with self._on_disk(job["mask"]) as path:
                pairs = zip(scan.masks(path), frames, strict=False)
                return _store_masks(pairs, scan.frame_count > 1, masks) | {"mask_stamp": job["mask_stamp"]}
        except Skipped as skipped:
            if skipped.reason != Reason.BAD_MASK:
                raise
            set_aside.add(job["mask_stamp"], skipped)
            unread = getattr(skipped.__cause__, "reason", None) == Reason.UNREADABLE
            return {} if unread else {"mask_stamp": job["mask_stamp"]}

    def _read_ahead(self, files: pl.Series) -> None:
        """Ask the disk for the start of every file at once. Waiting for each in turn doubles a small file's cost."""
        if self.root.startswith(S3) or sys.platform != "linux":
            return
        for file in files:
            with suppress(OSError):
                descriptor = os.open(f"{self.root}/{file}", os.O_RDONLY | os.O_NONBLOCK)
                try:
                    os.posix_fadvise(descriptor, 0, READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
                finally:
                    os.close(descriptor)

    def _on_disk(self, file: str) -> AbstractContextManager[str]:
        if self.root.startswith(S3):
            return Store(self.root).local_copy(file)
        return nullcontext(f"{self.root}/{self.real_names.get(file, file)}")


def _store_masks(pairs: Iterator[tuple[np.ndarray, np.ndarray]], is_cine: bool, masks: PartWriter) -> Fields:
    first_row, numbers, top, content = masks.rows, [], 0, hashlib.sha256()
    for number, (mask, frame) in enumerate(pairs):
        if is_cine and not mask.any():  # a video's empty masks are unlabelled frames
            continue
        if mask.max() == 255 and not (mask % 255).any():  # white on black is one class
            mask = mask // 255
        masks.append(frame.tobytes(), mask.tobytes())
        content.update(b"%d" % number + frame.tobytes() + mask.tobytes())
        numbers.append(number)
        top = max(top, int(mask.max()))
    if not numbers:
        raise Skipped(Reason.BAD_MASK, "No frame of it is annotated.")
    return {
        "mask_part": masks.name,
        "mask_row": first_row,
        "mask_frames": numbers,
        "mask_top": top,
        "mask_hash": content.hexdigest()[:32],
    }
