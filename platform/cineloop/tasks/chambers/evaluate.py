"""Scoring a chambers model: its outlines where there are masks, and its grades where videos have them."""

from collections.abc import Sequence
from functools import reduce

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
from cineloop.tasks.chambers.overlap import dice, hd95, overlap_scores
from cineloop.tasks.chambers.shunt_scores import GradeScores, given_grades, score_given
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.selection import Selection

FRAMES_AT_A_TIME = 128
FRAMES_SHOWN, PICTURE_HEIGHT = 6, 224
SPACING = ("spacing_y_mm", "spacing_x_mm")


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
    measures = _measure_outlines(model, dataset, frames, structures)
    studies = measure_graded(model, dataset, videos)
    given = given_grades(studies, model.spec.grader)
    rows = pl.concat([frames.with_row_index("_frame"), videos.with_row_index("_video")], how="diagonal_relaxed")

    def grades(chosen: Sequence[int]) -> GradeScores:
        return score_given([studies[index] for index in chosen], given[chosen])

    def score(some: pl.DataFrame) -> Scores:
        parts = []
        if chosen := some["_frame"].drop_nulls().to_list():
            theirs = {name: values[chosen] for name, values in measures.items()}
            parts.append(overlap_scores(frames["patient"][chosen].to_numpy(), theirs, structures))
        if chosen := some["_video"].drop_nulls().to_list():
            parts.append(grades(chosen).scores)
        return reduce(Scores.joined, parts)

    def details() -> Details:
        values: dict[str, object] = {
            "galleries": _galleries(model, dataset, frames, measures["dice"]),
            "confusions": {},
            "colours": {name: colour_of(name) for name in (*model.classes, *dataset.mask_classes)},
        }
        if studies:
            graded = grades(list(range(len(studies))))
            values |= {"confusions": graded.confusions, "estimates": graded.scores.estimates()}
        return Details({}, "chambers/templates/chambers_scores.html", values)

    unit = " and ".join(
        name for name, some in {"annotated frames": frames, "graded videos": videos}.items() if len(some)
    )
    unscored = [name for name in dataset.mask_classes if name not in model.classes]
    notes = [f"The model does not outline {', '.join(unscored)}, which the scores leave out."] if unscored else []
    return Evaluation(rows, unit, score, details, notes)


def _measure_outlines(
    model: ChambersModel, dataset: Dataset, frames: pl.DataFrame, structures: Sequence[str]
) -> dict[str, np.ndarray]:
    """(frames, structures) by metric, at each mask's own size. Distances are in mm only if every frame has a scale."""
    in_mm = not any(frames[column].has_nulls() for column in SPACING)
    values = [(model.classes.index(name) + 1, dataset.mask_classes.index(name) + 1) for name in structures]
    found = []
    for part in frames.iter_slices(FRAMES_AT_A_TIME):
        pixels, drawn = zip(*dataset.annotated(part), strict=True)
        for guess, truth, spacing in zip(model.outline(pixels), drawn, part.select(SPACING).rows(), strict=True):
            pairs = [(guess == ours, truth == theirs) for ours, theirs in values]
            found.append([(dice(*pair), hd95(*pair, spacing if in_mm else (1, 1))) for pair in pairs])
    table = np.reshape(found, (len(frames), len(structures), 2))
    return {"dice": table[..., 0], "hd95_mm" if in_mm else "hd95_pixels": table[..., 1]}


def _galleries(model: ChambersModel, dataset: Dataset, frames: pl.DataFrame, dices: np.ndarray) -> dict[str, Gallery]:
    def pictures(some: pl.DataFrame) -> Gallery:
        shown = []
        for (frame, truth), value in zip(dataset.annotated(some), some["_dice"], strict=True):
            drawn = outlined(frame, truth, dataset.mask_classes, PICTURE_HEIGHT)
            guessed = outlined(frame, model.outline([frame])[0], model.classes, PICTURE_HEIGHT)
            shown.append((picture_uri(np.hstack([drawn, guessed])), f"Label, then model. Dice {value:.2f}"))
        return shown

    ranked = frames.with_columns(_dice=mean_of_defined(dices)).drop_nans("_dice").sort("_dice", maintain_order=True)
    return {
        "Typical outlines": pictures(ranked.slice(max(0, len(ranked) - FRAMES_SHOWN) // 2, FRAMES_SHOWN)),
        "The worst outlines": pictures(ranked.head(FRAMES_SHOWN)),
    }
