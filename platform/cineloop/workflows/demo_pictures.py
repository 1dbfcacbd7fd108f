"""The demo's pictures: each model at work on test patients, as (data URI, caption) pairs."""

from itertools import chain

import numpy as np
import polars as pl

from cineloop.dataset.reader import Dataset
from cineloop.labels import DIAGNOSIS
from cineloop.report.page import Gallery, figure_uri, picture_uri
from cineloop.tasks.chambers.evidence import draw_curves, overlay
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.model import Model

STILLS_OF_EACH_VIEW, STILLS_OF_EACH_STUDY, FRAME_HEIGHT = 2, 3, 260


def view_pictures(model: Model, dataset: Dataset) -> Gallery:
    shown = dataset.stills().filter(pl.col("view").is_in(model.classes), split="test")
    shown = shown.group_by("view").head(STILLS_OF_EACH_VIEW).sort("view")
    stills = dataset.pixels(shown["image"])
    return [
        (picture_uri(still), f"{label}, called {answer['view']}")
        for still, label, answer in zip(stills, shown["view"], model.predict(stills), strict=True)
    ]


def stenosis_pictures(model: Model, dataset: Dataset) -> Gallery:
    """The first study of each severity, by its weightiest stills."""
    pictures = []
    for severity in DIAGNOSIS.classes:
        labelled = dataset.stills().filter(split="test", diagnosis=severity)
        stills = dataset.pixels(labelled.filter(study=labelled["study"][0])["image"])
        answers = model.predict(stills)
        weightiest = np.argsort([-answer["weight"] for answer in answers])[:STILLS_OF_EACH_STUDY]
        called = answers[0]["diagnosis"] or "non-diagnostic"
        caption = f"Labelled {severity}, called {called}. Of the study's {len(stills)} stills, these counted most."
        pictures.append((picture_uri(np.hstack(list(stills[weightiest]))), caption))
    return pictures


def shunt_pictures(model: Model, dataset: Dataset) -> Gallery:
    """The test video with the highest grade."""
    assert isinstance(model, ChambersModel)
    video = dataset.videos().filter(split="test").sort("grade", maintain_order=True).row(-1, named=True)
    study = model.grade(chain.from_iterable(dataset.frames(video["image"])))
    finding = study.finding
    frames = {"Before contrast": 0}
    if finding.window:
        frames["Contrast reaches the right heart"] = finding.window.start
    if finding.busiest_frame:
        frames["The most bubbles, circled"] = finding.busiest_frame
    called = "non-diagnostic" if finding.grade is None else f"grade {finding.window_grade:d}"
    return [
        *((picture_uri(overlay(study, frame, FRAME_HEIGHT)), caption) for caption, frame in frames.items()),
        (figure_uri(draw_curves(study)), f"This video is labelled grade {video['grade']}, and called {called}."),
    ]
