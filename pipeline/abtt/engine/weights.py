"""How much each row counts in a fit."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from abtt.storage.digest import digest
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.counts import Counts
from abtt.table.keys import SAMPLE_KEYS, are_plain_ids
from abtt.table.word_arrays import Words

NO_WORDS = "has no words for keys"
_ORDER_SAMPLE = 2000


@dataclass(frozen=True, eq=False)
class Weighting:
    by_rank: bool = False
    counts: Counts | None = None
    skips_zero_rows: bool = True
    fit_rows: int | None = None
    rows_before: int = 0  # in earlier sources of the same table

    @property
    def kind(self) -> str:
        return "counts" if self.counts else "rank" if self.by_rank else "uniform"

    @property
    def key(self) -> str:
        """A name for all that the weights depend on."""
        counts = self.counts and digest(self.counts.hashes, self.counts.values)
        return digest(ascii(replace(self, counts=None)).encode(), str(counts).encode())

    @property
    def is_plain(self) -> bool:
        """Whether a row's weight is known without knowing its place."""
        return self.kind == "uniform" and self.fit_rows is None

    def of(self, block: Block) -> np.ndarray | None:
        counted = block.counted(self.skips_zero_rows)
        if self.is_plain:
            return counted
        rank = self.rows_before + block.first_row + np.arange(1, len(block) + 1)
        weights = 1 / rank if self.by_rank else np.ones(len(block))
        if self.counts:
            weights = self.counts.of(block.words)
        if self.fit_rows is not None:
            weights = weights * (rank <= self.fit_rows)
        return weights if counted is None else weights * counted


def why_not_by_frequency(first: Words, later: Words) -> str | None:
    """If a table plainly does not start with its most frequent words, judged by two stretches.

    Either alone misleads: a tokenizer starts with its letters in order, and rare words tie.
    """
    if are_plain_ids(first[:SAMPLE_KEYS].to_pylist()):
        return NO_WORDS
    order = _evident_order(first[:_ORDER_SAMPLE])
    is_sorted = order and order == _evident_order(later[-_ORDER_SAMPLE:])
    return f"has its words sorted {order}" if is_sorted else None


def _evident_order(words: Words) -> str | None:
    """What the words are plainly sorted by, if anything."""
    sample = words.to_pylist()
    if len(sample) < 50:
        return None
    if all(word[-1:].isdigit() for word in sample):
        return None  # numbers that stand for words say nothing of the order
    for keys in (sample, [word.lower() for word in sample]):
        rising = np.mean([a <= b for a, b in pairwise(keys)])
        if not 0.05 < rising < 0.95:
            return "alphabetically"
    steps = np.diff(word_arrays.lengths_of(words))
    return "by length" if steps.any() and (steps.min() >= 0 or steps.max() <= 0) else None
