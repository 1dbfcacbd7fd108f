"""The tables and figures in which each paper describes its data, made from the dataset that was given."""

import cv2
import polars as pl

from cineloop.labels import Split
from cineloop.papers.experiment import Described
from cineloop.report.page import Gallery, picture_uri
from cineloop.report.table import Table
from cineloop.sources.layouts.tmed2_schemes import as_flags
from cineloop.tasks.selection import Selection

EXAMPLES, FRAMES_OF_EACH, PICTURE_WIDTH = 3, 3, 170
POOL = "Unlabelled train"
TMED2_SETS = {  # studies, images with a view label, and images without
    "Labelled train": (360, 10_066, 16_468),
    "Labelled val": (119, 3_602, 5_046),
    "Labelled test": (120, 3_602, 5_082),
    "View-only train": (722, 7_694, 37_576),
    POOL: (5_486, 0, 353_500),
}
TMED2_LABELLED_PATIENTS = 1_284


def tmed2_cohort(selection: Selection) -> Described:
    def study_has(label: str) -> pl.Expr:
        return pl.col(label).is_not_null().any().over("study")

    kind = pl.when(study_has("diagnosis")).then(pl.lit("Labelled")).when(study_has("view")).then(pl.lit("View-only"))
    stills = selection.stills(*Split).with_columns(
        _set=pl.format("{} {}", kind.otherwise(pl.lit("Unlabelled")), "split")
    )
    counts = stills.group_by("_set").agg(pl.n_unique("study"), pl.count("view"), without=pl.col("view").null_count())
    ours = {name: counted for name, *counted in counts.sort("_set").rows()}
    rows = [
        (name, *(" / ".join(f"{count:,}" for count in sets.get(name, (0, 0, 0))) for sets in (TMED2_SETS, ours)))
        for name in TMED2_SETS | ours
    ]
    patients = stills.filter(study_has("diagnosis") | study_has("view"))["patient"].n_unique()
    note = (
        f"Studies / images with a view label / images without, at {as_flags(selection.scheme)}. "
        f"{patients:,} patients have a label, against the {TMED2_LABELLED_PATIENTS:,} of Table 2."
    )
    shown = stills.drop_nulls("view").sample(fraction=1, shuffle=True, seed=0).group_by("view").head(EXAMPLES)
    shown = shown.sort("view", maintain_order=True)
    pictures = list(zip(map(picture_uri, selection.dataset.pixels(shown["image"])), shown["view"], strict=True))
    table = Table("The data (Table 3)", ("Set", "Published", "This dataset"), rows, note)
    return Described(tables=[table], galleries={"Examples of each view (Figure D.1)": pictures})


def echocp_cohort(selection: Selection) -> Described:
    videos = selection.videos(*Split)
    grades = videos.drop_nulls("grade").group_by("patient").agg(pl.max("grade"))["grade"]
    width, height, frames = (videos[column].to_numpy() for column in ("width", "height", "frames"))
    rows = [
        ("Patients with a shunt / with none", "20 / 10", f"{(grades > 0).sum()} / {(grades == 0).sum()}"),
        ("Frames a video, mean ± SD", "954 ± 232", f"{frames.mean():.0f} ± {frames.std(ddof=1):.0f}"),
        ("Pixels", "640 × 480", f"{width.mean():.0f} × {height.mean():.0f} on average, cropped to the scan"),
    ]
    note = "The table's other rows, such as age and blood pressure, are not in a dataset."
    pictures: Gallery = []
    patients = videos["patient"].unique(maintain_order=True).head(EXAMPLES)
    for number, patient in enumerate(patients, 1):
        for video in videos.filter(patient=patient).sort("maneuver").head(2).iter_rows(named=True):
            chosen = [video["frames"] * part // FRAMES_OF_EACH for part in range(FRAMES_OF_EACH)]
            size = PICTURE_WIDTH, round(PICTURE_WIDTH * video["height"] / video["width"])
            for index, frame in zip(chosen, next(selection.dataset.frames(video["image"], chosen)), strict=True):
                caption = f"Patient {number}, {video['maneuver'] or 'video'}, frame {index}"
                pictures.append((picture_uri(cv2.resize(frame, size, interpolation=cv2.INTER_AREA)), caption))
    table = Table("The data (Table 2)", ("Measure", "Published", "This dataset"), rows, note)
    return Described(tables=[table], galleries={"Frames of three patients (Figure 1)": pictures})
