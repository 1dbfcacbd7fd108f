"""From the view labels that a dataset has to the classes that a model tells apart."""

from collections.abc import Iterable, Sequence

import numpy as np

from cineloop.labels import View


def labels_in(values: Iterable[str]) -> list[View]:
    found = set(values)
    return [view for view in View if view in found]


def classes_of(labels: Sequence[View]) -> tuple[View, ...]:
    return tuple(labels_in(member for label in labels for member in label.members))


def allowed_classes(labels: Sequence[View], classes: Sequence[str]) -> np.ndarray:
    """bool (labels, classes): which predictions count as right for each label."""
    return np.array([[name in label.members for name in classes] for label in labels], dtype=bool)
