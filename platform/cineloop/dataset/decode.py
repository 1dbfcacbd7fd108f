"""A worker's part of an ingest: a chunk of files to Parquet parts and a receipt."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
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
PREVIEWS_A_REASON = 24
# What the next run tries again, since the cause may lie outside the file.
PASSING_REASONS = (Reason.UNREADABLE, Reason.CORRUPT, Reason.UNSUPPORTED, Reason.TOO_LARGE)
# For the ledger and `inspect`. A preview may show a name, so these go to the driver and not into the dataset.
SET_ASIDE = {"stamp": pl.String, "reason": pl.String, "detail": pl.String, "preview": pl.Binary}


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
                raise InputError(f"A Ray worker cannot see {folder}. Use a folder that every node has, or s3://.")
        receipts, set_aside, previews = [], [], Counter[str]()
        still_schema = {"image": pa.string(), "pixels": pa.binary(STILL_SIZE**2)}
        with (
            PartWriter(self.store, "stills", still_schema, STILLS_A_GROUP) as stills,
            PartWriter(self.store, "masks", {"pixels": pa.binary(), "mask": pa.binary()}) as masks,
        ):
            for job in chunk.iter_rows(named=True):
                receipt = {"origin": job["origin"], "stamp": job["stamp"]}
                try:
                    with self._on_disk(job["file"]) as path:
                        scan = open_scan(path).mirrored() if self.mirror else open_scan(path)
                        receipt |= self._store_scan(scan, job, stills)
                        if job["mask"]:
                            receipt |= self._store_masks(scan, job, masks)
                except Skipped as skipped:
                    previews[skipped.reason] += 1
                    preview = skipped.preview if previews[skipped.reason] <= PREVIEWS_A_REASON else None
                    of_mask = "image" in receipt
                    stamp, reason = (job["mask_stamp"], Reason.BAD_MASK) if of_mask else (job["stamp"], skipped.reason)
                    set_aside.append((stamp, reason.value, skipped.detail, _jpeg(preview)))
                    if reason in PASSING_REASONS:
                        continue
                    receipt["reason"] = None if of_mask else reason.value
                receipts.append(receipt)
        if receipts:
            with self.store.writing(new_name("receipts")) as file:
                pl.DataFrame(receipts, Receipts.create_empty().schema).write_parquet(file)
        return pl.DataFrame(set_aside, SET_ASIDE, orient="row")

    def _store_scan(self, scan: Scan, job: dict[str, Any], stills: PartWriter) -> dict[str, Any]:
        video = self._store_video(scan) if job["whole"] and scan.frame_count > 1 else {}
        still = to_still(scan.first_frame).tobytes()
        pixel_hash = digest(still)
        patient = self.pseudonyms.of_id("patient", scan.patient_id)
        study = self.pseudonyms.of_id("study", scan.study_id)
        # Free of the source's own place, so that a moved folder, or a DICOM file sent twice, adds nothing.
        image = self.pseudonyms.of("image", scan.instance_id or job["file"], patient, study, pixel_hash)
        spacing_y, spacing_x = scan.spacing_mm or (None, None)
        return {
            "image": image,
            "patient_tag": patient,
            "study_tag": study,
            "pixel_hash": pixel_hash,
            "still_part": stills.name,
            "still_row": stills.append(image, still),
            "frames": scan.frame_count,
            "height": scan.first_frame.shape[0],
            "width": scan.first_frame.shape[1],
            "fps": scan.fps,
            "spacing_y_mm": spacing_y,
            "spacing_x_mm": spacing_x,
        } | video

    def _store_video(self, scan: Scan) -> dict[str, Any]:
        content = hashlib.sha256()
        with PartWriter(self.store, "videos", {"pixels": pa.binary(scan.first_frame.size)}) as video:
            for frame in scan.frames():
                content.update(pixels := frame.tobytes())
                video.append(pixels)
        return {"video_part": video.name, "video_hash": content.hexdigest()[:32], "frames": video.rows}

    def _store_masks(self, scan: Scan, job: dict[str, Any], masks: PartWriter) -> dict[str, Any]:
        first_row, numbers, top, content = masks.rows, [], 0, hashlib.sha256()
        with self._on_disk(job["mask"]) as path:
            for number, (mask, frame) in enumerate(zip(scan.masks(path), scan.frames(), strict=False)):
                if scan.frame_count == 1 or mask.any():  # a video's empty masks are unlabelled frames
                    masks.append(frame.tobytes(), mask.tobytes())
                    content.update(b"%d" % number + mask.tobytes())
                    numbers.append(number)
                    top = max(top, int(mask.max()))
        if not numbers:
            raise Skipped(Reason.BAD_MASK, "No frame of it is annotated.")
        return {
            "mask_stamp": job["mask_stamp"],
            "mask_part": masks.name,
            "mask_row": first_row,
            "mask_frames": numbers,
            "mask_top": top,
            "mask_hash": content.hexdigest()[:32],
        }

    @contextmanager
    def _on_disk(self, file: str) -> Iterator[Path]:
        if not self.root.startswith(S3):
            yield Path(f"{self.root}/{self.real_names.get(file, file)}")
            return
        with TemporaryDirectory() as folder:
            yield Store(self.root).fetch(file, Path(folder, file.rpartition("/")[2]))


def _jpeg(pixels: np.ndarray | None) -> bytes | None:
    if pixels is None:
        return None
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()
