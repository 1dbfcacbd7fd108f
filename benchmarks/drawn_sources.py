"""Synthetic sources of any size, made quickly: a TMED-2 layout, and a scanner's files in the usual formats."""

import csv
import io
import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import chain, count, cycle, islice
from pathlib import Path

import av
import cv2
import nibabel
import numpy as np
import pydicom
from isal import igzip
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from cineloop.labels import Grade
from cineloop.phantoms.echocp import with_screen
from cineloop.phantoms.four_chamber import Heart
from cineloop.phantoms.study_script import write_script
from cineloop.phantoms.tmed2 import draw_patient

# Folder: patients, first patient, images.
TMED2 = {
    "view_and_diagnosis_labeled_set/labeled": (599, 0, 17_270),
    "view_and_diagnosis_labeled_set/unlabeled": (599, 0, 26_590),
    "view_labeled_set/labeled": (722, 1000, 7_694),
    "view_labeled_set/unlabeled": (722, 1000, 37_576),
    "unlabeled_set/unlabeled": (5_486, 2000, 353_500),
}
DRAWN = 1000
WIDTH, HEIGHT, FPS = 640, 480, 50


def make_tmed2(root: Path, share: float) -> Path:
    if root.exists():
        return root
    drawn = islice(chain.from_iterable(draw_patient(index, seed=0) for index in count()), DRAWN)
    starts, serial, labelled, pooled = [png_but_for_last_row(pixels) for _, pixels in drawn], count(), [], []
    for name, (patients, first, images) in TMED2.items():
        (root / name).mkdir(parents=True)
        for number in range(round(images * share)):
            patient = first + number % max(5, round(patients * share))
            file, unique = f"{patient}s1_{number}.png", next(serial)
            (root / name / file).write_bytes(finish_png(*starts[unique % DRAWN], unique))
            if first < 2000:
                (labelled if name.endswith("/labeled") else pooled).append((file, name, patient))

    def labels(file: str, patient: int) -> tuple[str, str]:
        diagnosis = ("no_AS", "mild_AS", "severe_AS")[patient % 3] if patient < 1000 else "Not_Provided"
        return ("PLAX", "PSAX", "A2C", "A4C")[zlib.crc32(file.encode()) % 4], diagnosis

    def split(patient: int, fold: int) -> str:
        return ("train", "train", "train", "val", "test")[(patient + fold) % 5 if patient < 1000 else 0]

    header = "query_key,view_label,diagnosis_label"
    write_csv(root / "labels_per_image.csv", header, [(file, *labels(file, p)) for file, _, p in labelled])
    for size in (56, 165, 479):
        for fold in range(3):
            write_csv(
                root / f"DEV{size}/TMED2_fold{fold}_labeledpart.csv",
                f"{header},view_classifier_split,diagnosis_classifier_split,SourceFolder",
                [(file, *labels(file, p), split(p, fold), split(p, fold), name) for file, name, p in labelled],
            )
            rest = [(file, name) for file, name, p in pooled if split(p, fold) == "train"]
            write_csv(root / f"DEV{size}/TMED2_fold{fold}_unlabeledpart.csv", "query_key,SourceFolder", rest)
    return root


def png_but_for_last_row(pixels: np.ndarray) -> tuple[bytes, bytes, int]:
    """A still's PNG header, and its rows as Pillow filters them, compressed once so that each copy costs little."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    png = buffer.getvalue()
    rows = zlib.decompress(png[41:-16])[: -(pixels.shape[1] + 1)]
    compressor = zlib.compressobj()
    return png[:33], compressor.compress(rows) + compressor.flush(zlib.Z_FULL_FLUSH), zlib.adler32(rows)


def finish_png(header: bytes, rows: bytes, checksum: int, serial: int) -> bytes:
    """The last row holds a serial number, so that no two stills are the same."""
    last = b"\0" + serial.to_bytes(112)
    stored = struct.pack("<BHH", 1, len(last), len(last) ^ 0xFFFF) + last
    chunks = (b"IDAT" + rows + stored + zlib.adler32(last, checksum).to_bytes(4), b"IEND")
    return header + b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)


def write_csv(path: Path, header: str, rows: list[tuple[str, ...]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


@cache
def screens() -> list[np.ndarray]:
    """One heartbeat as a scanner shows it, with text and an ECG trace."""
    rng = np.random.default_rng(0)
    script = write_script(rng, Grade.NONE, frames=20)
    return list(with_screen(Heart(rng, WIDTH, HEIGHT).frames(rng, script), script, "0001"))


@cache
def jpegs() -> list[bytes]:
    return [cv2.imencode(".jpg", cv2.cvtColor(screen, cv2.COLOR_GRAY2BGR))[1].tobytes() for screen in screens()]


def write_dicom(path: Path, frames: int) -> None:
    """In JPEG and YBR, as most scanners send it. Each file is a patient of its own."""
    file = pydicom.Dataset()
    file.file_meta = pydicom.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    file.SOPClassUID, file.SOPInstanceUID = uid.UltrasoundMultiFrameImageStorage, uid.generate_uid()
    file.Modality, file.PatientID, file.FrameTime = "US", path.stem, 1000 / FPS
    file.NumberOfFrames, file.Rows, file.Columns = frames, HEIGHT, WIDTH
    file.PhotometricInterpretation, file.SamplesPerPixel, file.PlanarConfiguration = "YBR_FULL_422", 3, 0
    file.BitsAllocated, file.BitsStored, file.HighBit, file.PixelRepresentation = 8, 8, 7, 0
    file.add_new("PixelData", "OB", encapsulate(list(islice(cycle(jpegs()), frames))))
    file.save_as(path, enforce_file_format=True)


def write_avi(path: Path, frames: int) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", FPS, width=WIDTH, height=HEIGHT, pix_fmt="yuvj420p")
        for index, jpeg in enumerate(islice(cycle(jpegs()), frames)):
            packet = av.Packet(jpeg)
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, FPS), index, index
            container.mux(packet)


def write_nifti(path: Path, frames: int) -> None:
    """As float32, with a file of sparse masks beside it, whose name ends as EchoCP's do."""
    _write_volume(path, islice(cycle(screens()), frames), frames, np.float32)
    mask = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (WIDTH // 2, HEIGHT // 2), 50, 1, cv2.FILLED)
    masks = (mask * np.uint8(index % 70 == 0) for index in range(frames))
    _write_volume(path.with_name(path.name.replace("_image", "_label")), masks, frames, np.uint8)


def _write_volume(path: Path, frames: Iterator[np.ndarray], length: int, kind: type) -> None:
    header = nibabel.Nifti1Header()
    header.set_data_dtype(kind)
    header.set_data_shape((WIDTH, HEIGHT, length))
    with igzip.open(path, "wb") as file:
        header.write_to(file)
        for frame in frames:
            file.write(frame.astype(kind).tobytes())
