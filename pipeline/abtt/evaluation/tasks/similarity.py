"""Word similarity: Spearman's correlation of cosines with human scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from abtt.evaluation.data.items import Dataset
from abtt.evaluation.data.pairs import read_pairs
from abtt.evaluation.glossary import LANGUAGES
from abtt.evaluation.tasks.task import Covered, LookUpTask, totals
from abtt.maths.affine import row_norms


def cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    lengths = row_norms(left).astype(np.float64) * row_norms(right)
    return np.einsum("ij,ij->i", left, right) / np.where(lengths > 0, lengths, 1)


def _ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Twice each value's mid-rank, less 1, where sample i holds value j `counts[i, j]` times."""
    order = np.argsort(values)
    in_order = values[order]
    below = np.zeros((len(counts), len(values) + 1))
    np.cumsum(counts.take(order, axis=1), axis=1, out=below[:, 1:])
    first, last = np.empty((2, len(values)), np.intp)
    first[order], last[order] = (in_order.searchsorted(in_order, s) for s in ("left", "right"))
    return below.take(first, axis=1) + below.take(last, axis=1)


def pearson(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sizes = totals(counts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.vecdot(counts, values) / sizes

    # Near the first sample's mean, the values lose no digits in the differences below.
    x, y = (np.subtract(v, mean(v)[0], dtype=np.float64) for v in (x, y))
    of_x, of_y = mean(x), mean(y)
    spread = np.sqrt(np.abs((mean(x * x) - of_x**2) * (mean(y * y) - of_y**2)))
    # With no variation there is no correlation.
    return (mean(x * y) - of_x * of_y) / np.where(spread > 1e-14, spread, np.inf)


class Similarity(LookUpTask[np.ndarray]):
    name = "similarity"
    title = "word similarity"
    question = "Are words close when people call them alike?"
    scoring = (
        "The score is the rank correlation (Spearman's) of the vectors' closeness with people's "
        "ratings of word pairs."
    )
    unit = "word pairs"
    words_in_item = 2

    def published(self) -> Iterator[Dataset]:
        for language, sets in LANGUAGES.items():
            yield from (self.fetched(name, file, language) for name, (file, _) in sets.items())

    def read(self, path: Any) -> dict[str, list[tuple]]:
        return {"": read_pairs(path, "two words and a score")}

    def outcomes(self, covered: Covered, vectors: np.ndarray, seeds: int) -> np.ndarray:
        return cosines(*vectors[covered.inputs.T])[None]

    def score(self, outcomes: np.ndarray, gold: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return pearson(_ranks(outcomes, counts), _ranks(gold, counts), counts)


TASK = Similarity()
