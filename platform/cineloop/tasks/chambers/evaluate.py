"""Scoring a chambers model: its outlines where there are masks, and its grades where videos have them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import polars as pl

from cineloop.analysis.intervals import Scores, mean_of_defined
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.report.outlines import colour_of, outlined
from cineloop.report.page import Gallery, picture_uri
from cineloop.tasks.chambers.grades import measure_graded
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.overlap import constant_dice, dice, hd95, overlap_scores
from cineloop.tasks.chambers.shunt_scores import NO_GRADE, GradeScores, given_grades, score_grades
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.selection import Selection

FRAMES_AT_A_TIME = 128
FRAMES_SHOWN, PICTURE_HEIGHT = 6, 224
MEASURES = ("dice", "hd95_mm", "hd95_pixels")
SPACING = ("spacing_y_mm", "spacing_x_mm")

# From rows of `Dataset.masks` and their pixels to a mask each.
Segment = Callable[[pl.DataFrame, Sequence[np.ndarray]], Iterable[np.ndarray]]


def evaluate(model: ChambersModel, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    dataset = selection.dataset
    structures = [name for name in model.classes if name in dataset.mask_classes]
    frames = selection.masks(*splits).filter(pl.lit(bool(structures)))
    videos = selection.videos(*splits).drop_nulls("grade").filter(pl.lit(model.can_grade))
    if frames.is_empty() and videos.is_empty():
        raise InputError(
            f"There is no mask of {', '.join(model.classes)}{' and no graded video' * model.can_grade} in "
            f"{selection.place(splits)}. Ingest it again with its labels and --mask-classes. `cineloop inspect` shows "
            "what it has."
        )
    frames = _measured(dataset, frames, structures, model.classes, lambda _, pixels: model.outline(pixels))
    given = given_grades(measure_graded(model, dataset, videos), model.spec.grader)
    videos = videos.with_columns(_grade=pl.Series(given).replace(NO_GRADE, None))
    rows = pl.concat([some for some in (frames, videos) if len(some)], how="diagonal_relaxed")

    def details() -> Details:
        values: dict[str, object] = {
            "galleries": _galleries(model, dataset, frames, _measure(frames, "dice", structures)),
            "confusions": {},
            "colours": {name: colour_of(name) for name in (*model.classes, *dataset.mask_classes)},
        }
        if len(videos):
            graded = _grades(videos)
            values |= {"confusions": graded.confusions, "estimates": graded.scores.estimates()}
        return Details({}, "chambers/templates/chambers_scores.html", values)

    unit = " and ".join(
        name for name, some in {"annotated frames": frames, "graded videos": videos}.items() if len(some)
    )
    unscored = [name for name in dataset.mask_classes if name not in model.classes]
    notes = [f"The model does not outline {', '.join(unscored)}, which the scores leave out."] if unscored else []
    return Evaluation(rows, unit, partial(_score, dataset, structures), _headers(rows), details, notes)


def evaluate_masks(dataset: Dataset, frames: pl.DataFrame, segment: Segment) -> Evaluation:
    """Of masks from anywhere, with the dataset's own values, on those rows of `Dataset.masks`."""
    rows = _measured(dataset, frames, dataset.mask_classes, dataset.mask_classes, segment)
    return Evaluation(rows, "annotated frames", partial(_score, dataset, dataset.mask_classes), _headers(rows))


def _headers(rows: pl.DataFrame) -> dict[str, str]:
    ids = {column: column for column in ("image", "study", "patient", "frame") if column in rows}
    return ids | ({"grade": "true_grade"} if "_grade" in rows else {}) | {c: c[1:] for c in rows.columns if c[0] == "_"}


def _score(dataset: Dataset, structures: Sequence[str], rows: pl.DataFrame) -> Scores:
    """Rows with a `frame` are masks, and the rest graded videos."""
    is_frame = rows.get_column("frame", default=pl.Series([None] * len(rows))).is_not_null()
    frames, videos, parts = rows.filter(is_frame), rows.filter(~is_frame), []
    if len(frames):
        patient, values = frames["patient"].to_numpy(), [dataset.mask_classes.index(name) + 1 for name in structures]
        measures = {name: _measure(frames, name, structures) for name in MEASURES if f"_{name}/{structures[0]}" in rows}

        def trivial() -> Scores:
            masks = (mask for _, mask in dataset.annotated(frames))
            return overlap_scores(patient, {"dice": constant_dice(masks, values)}, structures)

        parts.append(replace(overlap_scores(patient, measures, structures), trivial=trivial))
    if len(videos):
        parts.append(_grades(videos).scores)
    return reduce(Scores.joined, parts)


def _measure(frames: pl.DataFrame, name: str, structures: Sequence[str]) -> np.ndarray:
    """(frames, structures), NaN where one was not drawn."""
    return (
        np.array([frames[f"_{name}/{each}"].to_numpy() for each in structures]).reshape(len(structures), len(frames)).T
    )


def _grades(videos: pl.DataFrame) -> GradeScores:
    return score_grades(videos.select("patient", "maneuver", "grade", pl.col("_grade").fill_null(NO_GRADE)).rows())


def _measured(
    dataset: Dataset, frames: pl.DataFrame, structures: Sequence[str], classes: Sequence[str], segment: Segment
) -> pl.DataFrame:
    """With columns `_METRIC/STRUCTURE`, at each mask's own size. Distances are in mm if every frame has a scale."""
    in_mm = not any(frames[column].has_nulls() for column in SPACING)
    values = [(classes.index(name) + 1, dataset.mask_classes.index(name) + 1) for name in structures]
    found = []
    for part in frames.iter_slices(FRAMES_AT_A_TIME):
        pixels, drawn = zip(*dataset.annotated(part), strict=True)
        for predicted, truth, spacing in zip(segment(part, pixels), drawn, part.select(SPACING).rows(), strict=True):
            pairs = [(predicted == ours, truth == theirs) for ours, theirs in values]
            found.append([(dice(*pair), hd95(*pair, spacing if in_mm else (1, 1))) for pair in pairs])
    table = np.reshape(found, (len(frames), len(structures), 2))
    return frames.with_columns(
        pl.Series(f"_{metric}/{name}", column, nan_to_null=True)
        for metric, measure in zip(("dice", "hd95_mm" if in_mm else "hd95_pixels"), table.T, strict=True)
        for name, column in zip(structures, measure, strict=True)
    )


def _galleries(model: ChambersModel, dataset: Dataset, frames: pl.DataFrame, dices: np.ndarray) -> dict[str, Gallery]:
    def pictures(some: pl.DataFrame) -> Gallery:
        shown = []
        for (frame, truth), value in zip(dataset.annotated(some), some["_dice"], strict=True):
            drawn = outlined(frame, truth, dataset.mask_classes, PICTURE_HEIGHT)
            predicted = outlined(frame, model.outline([frame])[0], model.classes, PICTURE_HEIGHT)
            shown.append((picture_uri(np.hstack([drawn, predicted])), f"Label, then model. Dice {value:.2f}"))
        return shown

    ranked = frames.with_columns(_dice=mean_of_defined(dices)).drop_nans("_dice").sort("_dice", maintain_order=True)
    return {
        "Typical outlines": pictures(ranked.slice(max(0, len(ranked) - FRAMES_SHOWN) // 2, FRAMES_SHOWN)),
        "The worst outlines": pictures(ranked.head(FRAMES_SHOWN)),
    }
