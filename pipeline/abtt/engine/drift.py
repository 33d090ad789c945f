"""The drift of one part's rows, kept apart for each file so that a bad one can be named."""

from collections import defaultdict

import numpy as np

from abtt.maths.drift import Profile
from abtt.table.block import Block
from abtt.table.reading import Part


class PartDrift:
    def __init__(self, profile: Profile, part: Part, skips_zero_rows: bool) -> None:
        self._profile, self._skips_zero_rows = profile, skips_zero_rows
        self._files, self._ends = part.files, np.cumsum(part.file_rows[:-1])
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))

    def add(self, block: Block, positions: np.ndarray) -> None:
        """`positions` are the rows' places in the part, counting those that were dropped."""
        cuts = [0, *np.searchsorted(positions, self._ends).tolist(), len(block)]
        for name, start, stop in zip(self._files, cuts, cuts[1:], strict=False):
            if start < stop:
                rows = block.slice(start, stop).counted_rows(self._skips_zero_rows)
                self._sums[name] = self._sums[name] + self._profile.sums(rows)

    def sums(self) -> list[float] | None:
        return np.sum(list(self._sums.values()), axis=0).tolist() if self._sums else None

    def scores_beyond_chance(self) -> dict[str, float]:
        found = {name: self._profile.drift(sums) for name, sums in self._sums.items() if name}
        scores = {name: self._profile.score_beyond_chance(d) for name, d in found.items() if d}
        return {name: score for name, score in scores.items() if score}
