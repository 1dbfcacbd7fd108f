"""From a dataset and a view model to the method that a worker trains."""

import numpy as np
import polars as pl
import torch

from cineloop.analysis.class_scores import allowed_classes
from cineloop.batches.precision import place, run_in_batches
from cineloop.batches.worker import Worker
from cineloop.labels import DIAGNOSIS, Label, Split
from cineloop.methods.method import Method
from cineloop.methods.supervised import Labelled, LabelScheme
from cineloop.networks.classifier import Classifier
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned
from cineloop.tasks.start import Start
from cineloop.tasks.stills import AUGMENTATIONS, check_batch, with_frames, with_pseudo_labels
from cineloop.tasks.study.attention import Attention, Studies
from cineloop.tasks.study.model import StudySpec, valve_views
from cineloop.tasks.study.multitask import MultiTask, StudyValidation
from cineloop.tasks.study.network import SEVERITIES, StudyNetwork
from cineloop.tasks.study.pooling import Evidence, image_weights
from cineloop.tasks.study.settings import DiagnosisSettings
from cineloop.tasks.study.studies import SEVERITY, Diagnosed
from cineloop.tasks.study.thresholds import GRIDS


def labelled_stills(selection: Selection, split: Split) -> pl.DataFrame:
    """Those with a view, a diagnosis or both."""
    return selection.stills(split).filter(pl.any_horizontal(pl.col("view", "diagnosis").is_not_null()))


def build(
    settings: DiagnosisSettings,
    selection: Selection,
    spec: StudySpec,
    start: Start,
    viewer: Classifier,
    worker: Worker,
) -> Method:
    check_batch(planned(settings.batch_size), "--batch-size", worker)
    place(viewer.eval(), worker.device)
    stills = with_frames(labelled_stills(selection, Split.TRAIN))
    pixels = torch.from_numpy(selection.dataset.pixels(stills["image"], stills["position"].to_numpy())).to(
        worker.device
    )
    valve, view_logits = valve_views(spec.view.classes), run_in_batches(viewer, pixels, worker.device).cpu().numpy()
    relevance = spec.decision.view_probabilities(view_logits, valve)[:, valve].sum(1)
    labels, scheme = _label_pairs(
        stills.with_columns(relevance=relevance), selection.label("view"), settings, spec, worker
    )
    multitask = MultiTask(
        start.given_to(StudyNetwork(spec.network, len(spec.head_views)), spec.outputs),
        worker,
        train=Labelled(pixels, labels),
        validation=_validation(settings, selection, spec, viewer, worker),
        scheme=scheme,
        batch_size=planned(settings.batch_size),
        augment=AUGMENTATIONS[planned(settings.augmentation)],
        gamma=settings.gamma,
    )
    if settings.method == "multitask":
        return multitask
    if settings.method == "fixmatch":
        pool = selection.stills(Split.TRAIN)
        return with_pseudo_labels(multitask, settings, selection.dataset, pool, DIAGNOSIS.classes)
    count, bag_size = planned(settings.studies_per_step), planned(settings.bag_size)
    check_batch(count, "--studies-per-step", worker)
    studies = _studies(stills, torch.tensor(relevance, dtype=torch.float32, device=worker.device))
    return Attention(multitask, studies, count=count, bag_size=bag_size, guidance=settings.guidance_weight)


def _label_pairs(
    stills: pl.DataFrame, views: Label, settings: DiagnosisSettings, spec: StudySpec, worker: Worker
) -> tuple[torch.Tensor, LabelScheme]:
    """Images are drawn evenly from those with a label, and each head's classes are weighted to count alike."""
    has_view = pl.col("view").is_not_null()
    learns_diagnosis = {
        "relevant": pl.col("relevance") >= pl.col("relevance").max().over("study").clip(upper_bound=0.5),
        "view-labeled": has_view | ~has_view.any().over("study"),
        "all": pl.lit(True),
    }[settings.diagnosis_images]
    view_labels = views.in_order(stills["view"].drop_nulls().unique())
    # Each head's last label is "missing".
    by_severity = np.vstack([np.eye(SEVERITIES), np.ones(SEVERITIES)])
    by_view = np.vstack([*allowed_classes(views, view_labels, spec.head_views), np.ones(len(spec.head_views))])
    severity = stills.select(pl.when(learns_diagnosis).then(SEVERITY).fill_null(SEVERITIES)).to_numpy()[:, 0]
    view = stills["view"].cast(pl.Enum(view_labels)).to_physical().fill_null(len(view_labels)).to_numpy()
    pairs, labels, counts = np.unique(np.stack([severity, view], 1), axis=0, return_inverse=True, return_counts=True)
    allowed = np.hstack([by_severity[pairs[:, 0]], by_view[pairs[:, 1]]])
    weights = [_balancing(severity, SEVERITIES)[pairs[:, 0]], _balancing(view, len(view_labels))[pairs[:, 1]]]
    return torch.tensor(labels, device=worker.device), LabelScheme(
        allowed=torch.tensor(allowed, dtype=torch.bool, device=worker.device),
        shares=torch.tensor(counts * (pairs != [SEVERITIES, len(view_labels)]).any(1)),
        weights=torch.tensor(np.stack(weights, 1), dtype=torch.float32, device=worker.device),
    )


def _balancing(labels: np.ndarray, missing: int) -> np.ndarray:
    """A weight for each label, inverse to its count and 1 on average, and then 0 for the missing one."""
    counts = np.bincount(labels, minlength=missing + 1)[:missing]
    return np.append(counts.sum() / (np.count_nonzero(counts) * counts).clip(min=1), 0)


def _studies(stills: pl.DataFrame, relevance: torch.Tensor) -> Studies:
    diagnosed = stills.with_row_index("row").drop_nulls("diagnosis")
    studies = diagnosed.group_by("study", maintain_order=True).agg("row", SEVERITY.first())
    rows = torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in studies["row"].to_list()], True, padding_value=-1)
    return Studies(
        rows.to(relevance.device), torch.tensor(studies["diagnosis"].to_list()).to(relevance.device), relevance
    )


def _validation(
    settings: DiagnosisSettings, selection: Selection, spec: StudySpec, viewer: Classifier, worker: Worker
) -> StudyValidation:
    """Checkpoints are chosen on first frames, under the grid's loosest thresholds, before the search."""
    diagnosed = Diagnosed.of(selection, [Split.VAL])
    pixels = selection.dataset.pixels(diagnosed.stills["image"])
    view_logits = run_in_batches(viewer, pixels, worker.device).cpu().numpy()
    evidence = Evidence(
        diagnosed.study,
        view_logits,
        valve_views(spec.view.classes),
        np.zeros((len(pixels), SEVERITIES)),
        np.zeros(len(pixels)),
    )
    pooling = settings.pooling or ("attention" if settings.method == "attention" else "weighted")
    decision = spec.decision.model_copy(update={"pooling": pooling, "tau1": GRIDS[settings.threshold_grid][0].min()})
    weighed = np.flatnonzero(image_weights(evidence, decision))
    mine = weighed[worker.shard(len(weighed))]
    images = Labelled(torch.from_numpy(pixels[mine]).to(worker.device), torch.from_numpy(mine).to(worker.device))
    return StudyValidation(evidence, diagnosed.truth, decision, images)
