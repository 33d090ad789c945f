"""A length for each word, by its frequency (Arora, Liang & Ma, 2017).

An average of vectors then gives frequent words less say. No direction changes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_SMOOTHING = 1e-3
_TERMS_SUMMED = 10_000


def _length(probability: np.ndarray) -> np.ndarray:
    return _SMOOTHING / (_SMOOTHING + probability)


def harmonic_number(n: int) -> float:
    """1 + 1/2 + … + 1/n. For a large n the series is exact to float64."""
    if n <= _TERMS_SUMMED:
        return float(np.sum(1 / np.arange(1, n + 1)))
    return float(np.log(n) + np.euler_gamma + 1 / (2 * n) - 1 / (12 * n**2))


class RankedTable(NamedTuple):
    """A table, or a part of one, whose rows' ranks are known."""

    rows: int
    signature: int  # of its words in their order
    rows_before: int


@dataclass(frozen=True, eq=False)
class RankLengths:
    """They hold no words, so they fit only the tables that they were made for."""

    tables: tuple[RankedTable, ...]  # the whole first, then any parts
    rows_before: int = 0  # of the one that is being mapped

    kind = "rank"

    def at(self, rows: np.ndarray) -> np.ndarray:
        ranks = self.rows_before + rows + 1
        return _length(1 / ranks / harmonic_number(self.tables[0].rows))


@dataclass(frozen=True, eq=False)
class CountLengths:
    hashes: np.ndarray  # of the words, sorted
    probabilities: np.ndarray

    kind = "counts"

    def probability_of(self, hashes: np.ndarray) -> np.ndarray:
        """0 for a word with no count, which is taken to be rarer than any that has one."""
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.probabilities[places], 0.0)

    def of(self, hashes: np.ndarray) -> np.ndarray:
        return _length(self.probability_of(hashes))


Lengths = RankLengths | CountLengths
