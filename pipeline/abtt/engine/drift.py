"""The statistic of drift, kept apart for each file so that a bad one can be named."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from abtt.engine.statistics import Statistic
from abtt.maths.drift import Profile
from abtt.storage.digest import digest
from abtt.table.block import Block

SumsOfFiles = dict[str, np.ndarray]


@dataclass(frozen=True)
class DriftSums:
    sums: list[float]  # as `Profile.sums` gives them
    scores: list[tuple[float, str]]  # of the files that drift more than by chance, in each part


@dataclass(frozen=True)
class Drift(Statistic[DriftSums]):
    profile: Profile
    skips_zero_rows: bool

    name = "drift"
    summary_type = DriftSums
    by_file = True

    @property
    def key(self) -> str:
        arrays = (self.profile.mean, self.profile.directions, self.profile.variances)
        return f"drift-{self.skips_zero_rows}-{digest(*(each.tobytes() for each in arrays))}"

    def chunk(self, block: Block) -> SumsOfFiles:
        return self.add({}, block)

    def add(self, so_far: SumsOfFiles, block: Block) -> SumsOfFiles:
        sums = self.profile.sums(block.counted_rows(self.skips_zero_rows))
        so_far[block.file] = so_far.get(block.file, 0) + sums
        return so_far

    def finalize(self, so_far: SumsOfFiles) -> DriftSums:
        scores = []
        for file, sums in so_far.items():
            drift = self.profile.drift(sums) if file else None
            if drift and (score := self.profile.score_beyond_chance(drift)):
                scores.append((score, file))
        return DriftSums(np.sum(list(so_far.values()), axis=0).tolist(), scores)

    def combine(self, summaries: Iterable[DriftSums]) -> DriftSums:
        sums, scores = np.zeros(1), []
        for each in summaries:
            sums = sums + each.sums
            scores += each.scores
        return DriftSums(sums.tolist(), scores)
