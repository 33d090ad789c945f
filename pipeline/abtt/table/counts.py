"""How often each word occurs."""

from dataclasses import dataclass

import numpy as np

from abtt.table import word_arrays
from abtt.table.word_arrays import Words


@dataclass(frozen=True, eq=False)
class Counts:
    """Held as sorted hashes: 16 bytes a word."""

    hashes: np.ndarray
    values: np.ndarray
    total: float  # of the file, where `values` may hold a count under two spellings

    def of(self, words: Words) -> np.ndarray:
        """Each word's count, or 0 where it has none."""
        wanted = word_arrays.hashes(words)
        places = np.minimum(np.searchsorted(self.hashes, wanted), len(self.hashes) - 1)
        return np.where(self.hashes[places] == wanted, self.values[places], 0.0)
