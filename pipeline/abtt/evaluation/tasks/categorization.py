"""Categorization: the purity of k-means clusters, against each word's class."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from abtt.evaluation.items import Dataset, read_categories
from abtt.evaluation.tasks.task import Covered, LookUpTask
from abtt.maths.affine import unit_rows

_PUBLISHED = {
    "ap": "ap.csv",
    "esslli": "ESSLLI2008_concept-categorization.tsv",
    "battig": "battig_concept-categorization.tsv",
}


class Categorization(LookUpTask[np.ndarray]):
    name = title = "categorization"
    packages = ("sklearn",)
    shows_spread = True

    def published(self) -> Iterator[Dataset]:
        return (self.fetched(name, file, "all") for name, file in _PUBLISHED.items())

    def read(self, path: Any) -> dict[str, list[tuple]]:
        return {"": read_categories(path)}

    def words(self, item: tuple) -> tuple[str, ...]:
        return item[:1]

    def outcomes(self, covered: Covered, vectors: np.ndarray, seeds: int) -> np.ndarray:
        """Whether each word fell in a cluster that its class leads."""
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        points = unit_rows(vectors[covered.inputs[:, 0]])
        classes = np.unique(covered.gold, return_inverse=True)[1]
        count, runs = classes.max() + 1, []
        # Threads only slow problems this small, and make them less repeatable.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            for seed in range(seeds):
                clusters = KMeans(count, n_init=10, random_state=seed).fit_predict(points)
                tally = np.zeros((count, count), int)
                np.add.at(tally, (clusters, classes), 1)
                runs.append(tally.argmax(axis=1)[clusters] == classes)
        return np.array(runs)


TASK = Categorization()
