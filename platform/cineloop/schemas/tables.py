"""The Parquet tables of a dataset."""

import dataframely as dy

from cineloop.labels import Grade, Maneuver, Severity, Split, View


def _text(description: str, *, nullable: bool = False, words: type | None = None) -> dy.String:
    regex = f"^({'|'.join(words)})$" if words else None  # type: ignore[arg-type]
    return dy.String(nullable=nullable, regex=regex, description=description)


def _grade(description: str) -> dy.Int8:
    return dy.Int8(nullable=True, min=int(min(Grade)), max=int(max(Grade)), description=description)


class Stored(dy.Schema):
    """What decoding a file gave, and where its pixels lie."""

    origin = _text("Keyed hash of the source file's path")
    patient_tag = _text("Pseudonym of the patient id in the file's own tags", nullable=True)
    pixel_hash = _text("First 128 bits of the SHA-256 of the stored still", nullable=True)
    still_part = _text("File that holds the still", nullable=True)
    still_row = dy.Int32(nullable=True, description="Its row in that file")
    frames = dy.Int32(nullable=True, description="Frames in the scan: 1 for a still")
    height = dy.Int32(nullable=True, description="Of the scan at its own size, in pixels")
    width = dy.Int32(nullable=True, description="Of the scan at its own size, in pixels")
    fps = dy.Float64(nullable=True, description="Frames a second, where the file gives it")
    spacing_y_mm = dy.Float64(nullable=True, description="From one row of pixels to the next, at the scan's own size")
    spacing_x_mm = dy.Float64(nullable=True, description="From one column to the next")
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
    study_tag = _text("Pseudonym of the study id in the file's own tags", nullable=True)
    reason = _text("Why the file was set aside", nullable=True)


class Images(Stored):
    """`tables/images-*.parquet`: one row a still or cine, with its labels. Kept columns follow, as `kept.NAME`."""

    image = dy.String(primary_key=True, description="Id of the still, and of the cine that it is the first frame of")
    patient = _text("Pseudonym. Without a patient id, each study or file is a patient of its own")
    study = _text("Pseudonym. Without a study id, a patient has one study")
    split = _text("The patient's split, unless the folds table lists the image", words=Split)
    view = _text("The image's view", nullable=True, words=View)
    diagnosis = _text("The study's aortic stenosis", nullable=True, words=Severity)
    grade = _grade("The cine's shunt grade")
    maneuver = _text("What the patient did during the cine", nullable=True, words=Maneuver)
    given_patient = _text("Pseudonym of the patient id; null where there is none", nullable=True)
    given_study = _text("Pseudonym of the study id; null where there is none", nullable=True)
    given_split = _text("The split that a sheet chose; null where ingest drew it", nullable=True, words=Split)
    sheet = _text("Keyed hash of the name of the sheet that last had a row for it", nullable=True)
    source_view = _text("As the source last gave it, so that a correction outlives a new ingest", nullable=True)
    source_diagnosis = _text("Likewise", nullable=True)
    source_grade = _grade("Likewise")
    source_maneuver = _text("Likewise", nullable=True)
    source_given_split = _text("Likewise", nullable=True)


class Folds(dy.Schema):
    """`tables/folds-*.parquet`: how each of TMED-2's schemes uses the images of its labelled patients."""

    dev_size = dy.Int16(primary_key=True, description="56, 165 or 479")
    fold = dy.Int8(primary_key=True, description="0, 1 or 2")
    image = dy.String(primary_key=True, description="Id in the images table")
    split = _text("Null where the scheme leaves the image out", nullable=True, words=Split)
    hide_view = dy.Bool(description="The scheme does not use the image's view")
    hide_diagnosis = dy.Bool(description="The scheme does not use the study's diagnosis")


class Stills(dy.Schema):
    """`stills/*.parquet`."""

    image = _text("Id in the images table")
    pixels = dy.Binary(description="112 x 112 grey bytes, row by row")


class Frames(dy.Schema):
    """`videos/*.parquet`: one file a cine, one row and one row group a frame."""

    pixels = dy.Binary(description="height x width grey bytes, row by row")


class Masks(dy.Schema):
    """`masks/*.parquet`: one row and one row group an annotated frame."""

    pixels = dy.Binary(description="height x width grey bytes, row by row")
    mask = dy.Binary(description="height x width bytes: 0 is background, N is the manifest's Nth mask class")
