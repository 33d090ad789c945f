"""Finds the rows of words, with eight bytes a word beside the words themselves."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from abtt.table import word_arrays
from abtt.table.word_arrays import Words

ABSENT = -1


class WordIndex:
    """One sorted number for each word: the high bits of its hash, and then its row.

    A hash only narrows the search. The word at each row that it leads to is compared.
    """

    def __init__(self, groups: Iterable[Words]) -> None:
        self.words = word_arrays.concatenate(list(groups))
        self._row_mask = np.uint64((1 << len(self.words).bit_length()) - 1)
        self._entries = self._prefixes(self.words)
        self._entries |= np.arange(len(self.words), dtype=np.uint64)
        self._entries.sort()

    def _prefixes(self, words: Words) -> np.ndarray:
        return word_arrays.hashes(words) & ~self._row_mask

    def _matches(self, word: bytes, start: int, stop: int) -> Iterator[int]:
        for entry in self._entries[start:stop]:
            if self.words[row := int(entry & self._row_mask)].as_py() == word:
                yield row

    def rows(self, wanted: Sequence[bytes]) -> Iterator[Iterator[int]]:
        """For each word, the rows that have it, in order."""
        prefixes = self._prefixes(word_arrays.from_list(wanted))
        starts = np.searchsorted(self._entries, prefixes)
        stops = np.searchsorted(self._entries, prefixes | self._row_mask, side="right")
        return map(self._matches, wanted, starts.tolist(), stops.tolist())

    def first_rows(self, wanted: Sequence[bytes]) -> np.ndarray:
        return np.array([next(rows, ABSENT) for rows in self.rows(wanted)], np.int64)
