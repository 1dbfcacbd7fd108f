"""What can be said of a study without looking at it. A model is worth only what it adds to these."""

import numpy as np
from pydantic import BaseModel


class Baselines(BaseModel, frozen=True):
    commonest: int
    typical_counts: dict[int, float]  # a class's geometric mean of images a study

    @classmethod
    def fit(cls, image_counts: np.ndarray, truth: np.ndarray) -> "Baselines":
        """From (studies,) counts and class numbers of the training split."""
        typical = {int(c): float(np.exp(np.log(image_counts[truth == c]).mean())) for c in np.unique(truth)}
        return cls(commonest=int(np.bincount(truth).argmax()), typical_counts=typical)

    def by_image_count(self, image_counts: np.ndarray) -> np.ndarray:
        """The class whose typical count is nearest: linear discriminant analysis of the log count, classes equal."""
        distances = np.abs(np.log(image_counts[:, None] / np.array([*self.typical_counts.values()])))
        return np.array([*self.typical_counts])[distances.argmin(axis=1)]
