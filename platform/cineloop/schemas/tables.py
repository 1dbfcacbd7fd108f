"""The Parquet tables of a dataset."""

import dataframely as dy
import polars as pl

from cineloop.labels import GRADE, Label, Split


def _text(description: str, *, nullable: bool = False, words: type | None = None) -> dy.String:
    regex = f"^({'|'.join(words)})$" if words else None  # type: ignore[arg-type]
    return dy.String(nullable=nullable, regex=regex, description=description)


def label_type(label: Label) -> pl.DataType:
    return pl.Int8() if label.name == GRADE.name else pl.Float64() if label.kind == "number" else pl.String()


class Stored(dy.Schema):
    """What decoding a file gave, and where its pixels lie."""

    origin = _text("Keyed hash of the source file's path")
    file_hash = _text("Keyed hash of what a file with no DICOM instance id holds, to know it when moved", nullable=True)
    patient_tag = _text("Pseudonym of the patient id in the file's own tags", nullable=True)
    issuer_tag = _text("Keyed hash of who issued that id", nullable=True)
    preprocessing = dy.Int32(nullable=True, description="The version of preprocessing that made the pixels")
    pixel_hash = _text("First 128 bits of the SHA-256 of the stored still", nullable=True)
    other_hashes = dy.List(
        dy.String(), nullable=True, description="Likewise of the file's own first frame, and of its earlier stills"
    )
    still_part = _text("File that holds the still", nullable=True)
    still_row = dy.Int32(nullable=True, description="Its row in that file")
    frames = dy.Int32(nullable=True, description="Frames in the scan: 1 for a still")
    height = dy.Int32(nullable=True, description="Of the scan at its own size, in pixels")
    width = dy.Int32(nullable=True, description="Of the scan at its own size, in pixels")
    fps = dy.Float64(nullable=True, description="Frames a second, where the file gives it")
    spacing_y_mm = dy.Float64(nullable=True, description="From one row of pixels to the next, at the scan's own size")
    spacing_x_mm = dy.Float64(nullable=True, description="From one column to the next")
    clip_part = _text("File that holds a cine's clip", nullable=True)
    clip_row = dy.Int32(nullable=True, description="Row of its first frame, which is the still; the others follow")
    clip_frames = dy.List(dy.Int32(), nullable=True, description="Which frames those are. Divide by fps for seconds")
    clip_hash = _text("Hash of the clip", nullable=True)
    video_part = _text("File that holds every frame, for a cine that is stored whole", nullable=True)
    video_hash = _text("Hash of those frames", nullable=True)
    mask_part = _text("File that holds the annotated frames", nullable=True)
    mask_row = dy.Int32(nullable=True, description="Row of the first of them; the others follow")
    mask_frames = dy.List(dy.Int32(), nullable=True, description="Which frames are annotated")
    mask_top = dy.Int32(nullable=True, description="The largest value in the masks")
    mask_hash = _text("Hash of the masks", nullable=True)


class Receipts(Stored):
    """`receipts/*.parquet`: one row a decoded file, so that ingest never decodes it twice. Readers do not need it."""

    stamp = _text("Keyed hash of the file's path, size and time of change")
    mask_stamp = _text("The same for its mask file", nullable=True)
    image = _text("Id of the image, unless the file was set aside", nullable=True)
    former_ids = dy.List(dy.String(), nullable=True, description="The ids that earlier preprocessing gave it")
    study_tag = _text("Pseudonym of the study id in the file's own tags", nullable=True)
    id_tag = _text("Pseudonym of the patient id, whoever issued it", nullable=True)
    accession_tag = _text("Keyed hash of the accession number, for a sheet to match", nullable=True)
    date_tag = _text("Keyed hash of the patient id together with the study's date, likewise", nullable=True)
    reason = _text("Why the file was set aside", nullable=True)


class Images(Stored):
    """`tables/images-*.parquet` and `tables/excluded-*.parquet`: one row a still or cine, with its labels.

    Each further label of the manifest follows as `NAME` and `source_NAME`, and each kept column as `kept.NAME`.
    """

    image = dy.String(primary_key=True, description="Id of the still, and of the cine that it is the first frame of")
    latest_id = _text("The id in its receipt and beside its still. It differs once the file moves or is read better")
    patient = _text("Pseudonym. Without a patient id, each study or file is a patient of its own")
    study = _text("Pseudonym. Without a study id, a patient has one study")
    split = _text("The patient's split, unless the folds table lists the image", words=Split)
    reserved = dy.Bool(description="The patient has no label, and waits in val or test to be given one")
    excluded_by = _text("Keyed hash of the path of the sheet that excluded it", nullable=True)
    view = _text("The image's view", nullable=True)
    diagnosis = _text("The study's aortic stenosis, unless the manifest defines it otherwise", nullable=True)
    grade = dy.Int8(nullable=True, description="The cine's shunt grade")
    maneuver = _text("What the patient did during the cine", nullable=True)
    given_patient = _text("Pseudonym of the patient id; null where there is none", nullable=True)
    given_study = _text("Pseudonym of the study id; null where there is none", nullable=True)
    given_split = _text("The split that a sheet chose; null where ingest drew it", nullable=True, words=Split)
    sheet = _text("Keyed hash of the name of the sheet that last had a row for it", nullable=True)
    source_view = _text("As the source last gave it, so that a correction outlives a new ingest", nullable=True)
    source_diagnosis = _text("Likewise", nullable=True)
    source_grade = dy.Int8(nullable=True, description="Likewise")
    source_maneuver = _text("Likewise", nullable=True)
    source_given_split = _text("Likewise", nullable=True)


class Folds(dy.Schema):
    """`tables/folds-*.parquet`: how each split scheme uses the images that it lists.

    A column `hide_NAME` is true where the scheme does not use that label. The layout's own columns may follow.
    """

    scheme = dy.String(primary_key=True, description="The scheme's name")
    image = dy.String(primary_key=True, description="Id in the images table")
    split = _text("Null where the scheme leaves the image out", nullable=True, words=Split)


class Stills(dy.Schema):
    """`stills/*.parquet`."""

    image = _text("`latest_id` in the images table")
    pixels = dy.Binary(description="112 x 112 grey bytes, row by row")


class Clips(dy.Schema):
    """`clips/*.parquet`: one row a frame of a clip."""

    pixels = dy.Binary(description="112 x 112 grey bytes, row by row")


class Frames(dy.Schema):
    """`videos/*.parquet`: one file a cine, one row and one row group a frame."""

    pixels = dy.Binary(description="height x width grey bytes, row by row")


class Masks(dy.Schema):
    """`masks/*.parquet`: one row and one row group an annotated frame."""

    pixels = dy.Binary(description="height x width grey bytes, row by row")
    mask = dy.Binary(description="height x width bytes: 0 is background, N is the manifest's Nth mask class")
