"""The rows that do not belong. One pass learns what is usual, and a second judges every row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from abtt.engine.runner import interruptible
from abtt.engine.statistics import Statistic
from abtt.maths.affine import row_norms
from abtt.maths.signature import Signature
from abtt.maths.strangers import Divide, Reach, find_divides
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import Table

# A row that is of several kinds gets the first.
KINDS = ("null", "not-finite", "zero", "same-vector", "other-model", "odd-length")
MANY_KEYS = 10  # fewer are ordinary repeats of a text
_COUNTERS = 1 << 20
_SAMPLE_BYTES = 48 << 20


@cache
def _multipliers(dim: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 2**64, dim, np.uint64) | np.uint64(1)


def _hashes(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", vectors.view(np.uint32), _multipliers(vectors.shape[1]))


@dataclass(frozen=True, eq=False)
class Sampled:
    hashes: np.ndarray  # of the vectors, sorted
    counts: np.ndarray  # of each; never too high
    sample: np.ndarray  # the different vectors with the lowest hashes


@dataclass(frozen=True)
class Sampling(Statistic[Sampled]):
    """Counts each vector's copies, and samples by hash, which covers the table evenly."""

    dim: int
    estimated_rows: int

    name = "sample"
    is_large = True

    @property
    def key(self) -> str:
        return f"sample-{self.estimated_rows}"

    @property
    def sample_rows(self) -> int:
        return min(max(6000, 4 * self.dim), _SAMPLE_BYTES // (4 * self.dim))

    def chunk(self, block: Block) -> Sampled:
        hashes, lengths = _hashes(block.vectors), row_norms(block.vectors)
        real = np.flatnonzero(np.isfinite(lengths) & (lengths > 0))
        hashes, first, counts = np.unique(hashes[real], return_index=True, return_counts=True)
        # Twice the block's share of the sample, which spares copying the rest.
        share = 2 * self.sample_rows * len(block) // max(self.estimated_rows, 1) + 16
        return Sampled(hashes, counts, block.vectors[real[first[:share]]])

    def combine(self, summaries: Iterable[Sampled]) -> Sampled:
        total = Sampled(
            np.empty(0, np.uint64), np.empty(0, np.int64), np.empty((0, self.dim), "f4")
        )
        for each in summaries:
            sample = np.concatenate([total.sample, each.sample])
            lowest = np.unique(_hashes(sample), return_index=True)[1][: self.sample_rows]
            total = Sampled(*_counted(total, each), sample[lowest])
        return total

    def dump(self, summary: Sampled) -> list[Any]:
        return [np.array([len(summary.hashes)]), summary.hashes, summary.counts, summary.sample]

    def load(self, data: np.ndarray) -> Sampled:
        size = 8 * int(data[:8].view(np.int64)[0])
        hashes, counts, sample = np.split(data[8:], [size, 2 * size])
        rows = sample.view(np.float32).reshape(-1, self.dim)
        return Sampled(hashes.view(np.uint64), counts.view(np.int64), rows)


def _counted(one: Sampled, other: Sampled) -> tuple[np.ndarray, np.ndarray]:
    """Misra and Gries's summary, in which a count falls short by at most one in a million rows."""
    hashes = np.concatenate([one.hashes, other.hashes])
    order = np.argsort(hashes, kind="stable")
    hashes, counts = hashes[order], np.concatenate([one.counts, other.counts])[order]
    twice = np.flatnonzero(hashes[1:] == hashes[:-1])
    counts[twice] += counts[twice + 1]
    counts[twice + 1] = 0
    if len(counts) - len(twice) > _COUNTERS:
        counts -= np.partition(counts, -_COUNTERS - 1)[-_COUNTERS - 1]
    return hashes[counts > 0], counts[counts > 0]


def _usual_lengths(lengths: np.ndarray) -> tuple[float, float]:
    """From the median out to the first wide gap, so that a long natural tail is usual."""
    if len(lengths) < 20:
        return 0, np.inf
    logs = np.sort(np.log(lengths, dtype=np.float64))
    middle = len(logs) // 2
    gap = max(0.1, 7 * np.median(np.abs(logs - logs[middle])))
    runs = np.cumsum(np.diff(logs, prepend=logs[0]) > gap)
    usual = logs[runs == runs[middle]]
    return float(np.exp(usual[0] - gap)), float(np.exp(usual[-1] + gap))


@dataclass(frozen=True, eq=False)
class Judge:
    repeated: np.ndarray  # hashes
    usual_lengths: tuple[float, float]
    signature: Signature | None
    divides: list[Divide]
    reach: Reach

    @classmethod
    def of(cls, sampled: Sampled, signature: Signature | None, seeks_models: bool) -> "Judge":
        sample = sampled.sample
        divides, reach = find_divides(sample) if seeks_models else ([], "none")
        if signature and len(signature.directions):
            reach = "full"
        if signature and 2 * signature.strangers(sample).sum() >= len(sample):
            divides = []  # they would name the minority, which here is the transform's own model
        repeated = sampled.hashes[sampled.counts >= MANY_KEYS]
        return cls(repeated, _usual_lengths(row_norms(sample)), signature, divides, reach)

    def _kinds(self, block: Block) -> np.ndarray:
        """Each row's place in `KINDS`, or -1."""
        rows, (shortest, longest) = block.vectors, self.usual_lengths
        lengths, no_row = row_norms(rows), np.zeros(len(rows), bool)
        not_finite = ~np.isfinite(lengths)
        not_finite[not_finite] = ~np.isfinite(rows[not_finite]).all(axis=1)
        strangers = self.signature.strangers(rows) if self.signature else no_row
        for divide in self.divides:
            strangers = strangers | divide.strangers(rows, lengths)
        tests = [
            no_row if block.nulls is None else block.nulls,
            not_finite,
            lengths == 0,
            np.isin(_hashes(rows), self.repeated) if len(self.repeated) else no_row,
            strangers,
            (lengths < shortest) | (lengths > longest),
        ]
        return np.select(tests, list(range(len(KINDS))), -1)

    def _named(self, block: Block) -> pa.Table:
        with np.errstate(all="ignore"):
            kinds = self._kinds(block)
        named = kinds >= 0
        keys = word_arrays.select(block.words, named)
        rows = block.first_row + np.flatnonzero(named)
        return pa.table({"row": rows, "key": keys, "kind": kinds[named].astype(np.int8)})

    def __call__(self, split: Table) -> pa.Table:
        return pa.concat_tables(map(self._named, interruptible(split.blocks())))
