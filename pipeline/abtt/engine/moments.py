"""The statistic that every fit starts from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from abtt.engine.statistics import Statistic
from abtt.engine.weights import Weighting
from abtt.maths.moments import Accumulator, Moments, merge
from abtt.table.block import Block
from abtt.table.reading import Reading

# A part of a stream is one block; wider than this, its moments would outweigh its rows.
_WIDEST_STREAM = 1024


@dataclass(frozen=True)
class WeightedMoments(Statistic[Moments]):
    dim: int
    weighting: Weighting

    name = "moments"
    is_large = overwrites = True

    @property
    def key(self) -> str:
        if self.weighting.is_plain:  # then it is the same wherever the rows stand
            return f"moments-{self.weighting.skips_zero_rows}"
        return f"moments-{self.weighting.key}"

    def chunk(self, block: Block) -> Accumulator:
        return self.add(Accumulator(self.dim), block)

    def add(self, so_far: Accumulator, block: Block) -> Accumulator:
        so_far.add_rows(block.vectors, self.weighting.of(block), block.is_fresh)
        return so_far

    def finalize(self, so_far: Accumulator) -> Moments:
        return so_far.finish()

    def combine(self, summaries: Iterable[Moments]) -> Moments:
        return merge(summaries, self.dim)

    def suits_first_pass(self, reading: Reading, reparses: bool) -> bool:
        is_wide_stream = reading.access == "stream" and self.dim > _WIDEST_STREAM
        return self.weighting.is_plain and not is_wide_stream

    def dump(self, summary: Moments) -> list[np.ndarray]:
        counts = np.array([summary.rows, summary.weight], np.float64)
        return [counts, summary.mean, np.ascontiguousarray(summary.covariance)]

    def load(self, data: np.ndarray) -> Moments:
        (rows, weight), mean, covariance = np.split(data.view(np.float64), [2, 2 + self.dim])
        return Moments(int(rows), float(weight), mean.copy(), covariance.reshape(self.dim, -1))


def merge_pair(left: Moments, right: Moments) -> Moments:
    return merge((left, right), left.dim)
