"""What each metric means, for a reader who has only the report."""

from collections.abc import Iterable

HD95 = "the 95th percentile of the distance between outlines; a missed structure counts as the frame's diagonal"
MEANINGS = {
    "balanced_accuracy": "the mean of the labels' recalls",
    "accuracy": "the share called rightly",
    "recall": "that share among those with one label (its sensitivity)",
    "coverage": "the share of studies that got a grade; the rest count as wrong",
    "auc": "the area under the ROC curve, for any stenosis and for significant stenosis",
    "brier": "the squared error of the graded studies' probabilities, from 0 (best) to 2",
    "calibration_error": "the mean gap between their confidence and their accuracy, in ten bins",
    "commonest_class_accuracy": "that of always giving the training split's commonest grade",
    "image_count_accuracy": "that of answering from a study's number of images alone",
    "dice": "the overlap with the drawn outline, averaged over frames and then over structures",
    "hd95_mm": HD95,
    "hd95_pixels": HD95,
    "grade_accuracy": "the share of videos given their labelled shunt grade; a non-diagnostic one counts as wrong",
    "commonest_grade_accuracy": "that of always giving these videos' commonest grade",
    "diagnostic_share": "the share of videos that got a grade",
    "grade_precision": "of the videos given a grade, the share labelled with it",
    "grade_recall": "of the videos labelled with a grade, the share given it",
}


def explained(metrics: Iterable[str]) -> str:
    stems = {metric.partition("/")[0] for metric in metrics}
    return " ".join(f"{stem}: {meaning}." for stem, meaning in MEANINGS.items() if stem in stems)
