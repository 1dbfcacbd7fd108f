"""A worker's part of an ingest: a chunk of files to Parquet parts and a receipt."""

import hashlib
import io
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from cineloop.dataset.parts import PartWriter, new_name, new_part, write_table
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.storage import S3, Store
from cineloop.errors import CineloopError, InputError, UnreadableFile, is_disk_full
from cineloop.schemas.tables import Receipts
from cineloop.sources.clips import clip_of
from cineloop.sources.matching import visit_tags
from cineloop.sources.scan import Reason, Scan, Skipped, open_scan
from cineloop.sources.skipped import decoding
from cineloop.sources.stills import Preprocessing, to_still

FORGOTTEN = "forgotten"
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
    forgotten: frozenset[str] = frozenset()  # as in the manifest
    namesakes: frozenset[str] = frozenset()  # tags of other people, who may have a forgotten patient's id

    def __call__(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """`chunk` has the columns of `plan.in_chunks`. Returns a table of SET_ASIDE."""
        for folder in (self.root, self.store.location):
            if not folder.startswith(S3) and not Path(folder).is_dir():
                raise InputError(
                    f"A worker cannot see {folder}. On a cluster, use a folder that every node has, or s3://."
                )
        self._read_ahead(chunk["file"])
        receipts, set_aside, version = [], SetAside(), Preprocessing().version
        with (
            new_part(self.store, "stills") as stills,
            new_part(self.store, "clips") as clips,
            new_part(self.store, "masks") as masks,
        ):
            for job in chunk.iter_rows(named=True):
                receipt: Fields = {"origin": job["origin"], "stamp": job["stamp"], "preprocessing": version}
                try:
                    with self._on_disk(job["file"]) as path:
                        as_filed = open_scan(path)
                        scan = as_filed.mirrored() if self.mirror else as_filed
                        still = to_still(scan.first_frame).tobytes()
                        found = self._describe(scan, as_filed, digest(still), job["file"], path)
                        if self._is_forgotten(found):
                            set_aside.rows.append((job["stamp"], FORGOTTEN, "", None))
                            continue
                        if job["keep"]:  # of an excluded file, only whose it is
                            if job["mask"] or (job["whole"] and scan.frame_count > 1):
                                found |= self._store_frames(scan, job, masks, set_aside)
                            if scan.frame_count > 1:
                                found |= _store_clip(scan, clips)
                            row = stills.append(found["image"].encode(), still)
                            found |= {"still_part": stills.name, "still_row": row}
                        receipt |= found
                except Skipped as skipped:
                    receipt["patient_tag"] = self.pseudonyms.of_id("patient", skipped.patient_id)
                    if self._is_forgotten(receipt):
                        set_aside.rows.append((job["stamp"], FORGOTTEN, "", None))
                        continue
                    set_aside.add(job["stamp"], skipped)
                    if skipped.reason in PASSING_REASONS:
                        continue
                    receipt["reason"] = skipped.reason.value
                receipts.append(receipt)
        if receipts:
            write_table(self.store, new_name("receipts"), pl.DataFrame(receipts, Receipts.create_empty().schema))
        return pl.DataFrame(set_aside.rows, SET_ASIDE, orient="row")

    def _describe(self, scan: Scan, as_filed: Scan, pixel_hash: str, file: str, path: str) -> Fields:
        keyed, source_hash = self.pseudonyms, scan.source_hash
        patient, study = keyed.of_id("patient", scan.patient_id), keyed.of_id("study", scan.study_id)
        # Free of the source's own place, so that a moved folder, or a DICOM file sent twice, adds nothing.
        contents = [pixel_hash if scan is as_filed else _still_hash(as_filed.first_frame)]
        contents += map(_still_hash, as_filed.former_frames)
        image, *former_ids = (keyed.of("image", scan.instance_id or file, patient, study, it) for it in contents)
        file_hash = None
        if not scan.instance_id:  # two cines may start alike
            file_hash = keyed.of("file", source_hash if scan.frame_count == 1 else _hash_of_bytes(path))
        spacing_y, spacing_x = scan.spacing_mm or (None, None)
        return visit_tags(scan, keyed.of_id) | {
            "image": image,
            "former_ids": former_ids,
            "file_hash": file_hash,
            "patient_tag": patient,
            "issuer_tag": patient and keyed.of_id("issuer", scan.issuer),
            "study_tag": study,
            "pixel_hash": pixel_hash,
            "other_hashes": sorted({source_hash, *map(_still_hash, scan.former_frames)} - {pixel_hash}),
            "frames": scan.frame_count,
            "height": scan.first_frame.shape[0],
            "width": scan.first_frame.shape[1],
            "fps": scan.fps,
            "spacing_y_mm": spacing_y,
            "spacing_x_mm": spacing_x,
        }

    def _is_forgotten(self, found: Fields) -> bool:
        if not self.forgotten:
            return False
        other = namesake(self.pseudonyms, found["patient_tag"], found.get("issuer_tag"))
        patient = None if other in self.namesakes else found["patient_tag"]
        ids = [patient, other, *map(found.get, ("image", "file_hash", "pixel_hash"))]
        ids += [*found.get("former_ids", ()), *found.get("other_hashes", ())]
        return any(self.pseudonyms.of(FORGOTTEN, it) in self.forgotten for it in ids if it)

    def _store_frames(self, scan: Scan, job: Fields, masks: PartWriter, set_aside: SetAside) -> Fields:
        """A cine's frames and a scan's masks, in one pass."""
        content = hashlib.sha256()

        def stored(frame: np.ndarray) -> np.ndarray:
            content.update(pixels := frame.tobytes())
            video.append(pixels)
            return frame

        with new_part(self.store, "videos") as video:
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
            if skipped.reason not in (Reason.BAD_MASK, Reason.UNREADABLE):
                raise
            set_aside.add(job["mask_stamp"], skipped)
            unread = Reason.UNREADABLE in (skipped.reason, getattr(skipped.__cause__, "reason", None))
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

    @contextmanager
    def _on_disk(self, file: str) -> Iterator[str]:
        if not self.root.startswith(S3):
            yield f"{self.root}/{self.real_names.get(file, file)}"
            return
        with ExitStack() as stack:
            try:
                path = stack.enter_context(Store(self.root).local_copy(file))
            except CineloopError as error:
                # A listing that still works shows that the fault is this object's, and not the service's.
                if not isinstance(error, UnreadableFile) and (is_disk_full(error) or not Store(self.root).exists()):
                    raise
                cause = error.cause if isinstance(error, UnreadableFile) else "the service gave an error for it"
                detail = f"It cannot be fetched: {cause}. The next ingest tries again."
                raise Skipped(Reason.UNREADABLE, detail) from None
            yield path


def namesake(pseudonyms: Pseudonyms, patient_tag: str | None, issuer_tag: str | None) -> str:
    """The pseudonym of someone whose patient id another issuer has given to another person."""
    return pseudonyms.of("patient", patient_tag, issuer_tag)


def _still_hash(frame: np.ndarray) -> str:
    return digest(to_still(frame).tobytes())


def _hash_of_bytes(path: str) -> str:
    with decoding(), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _store_clip(scan: Scan, clips: PartWriter) -> Fields:
    stills, numbers = clip_of(scan)
    rows = [clips.append(still.tobytes()) for still in stills]
    return {"clip_part": clips.name, "clip_row": rows[0], "clip_frames": numbers, "clip_hash": digest(stills.tobytes())}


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
