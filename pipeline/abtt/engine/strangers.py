"""Finds another model's rows: in a pass over a table, and among rows in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from abtt.engine.statistics import Statistic
from abtt.errors import InputError
from abtt.maths.affine import row_norms
from abtt.maths.signature import Signature
from abtt.storage.digest import digest
from abtt.table.block import Block

EXAMPLES = 5
# The model's own rows stay under a distance of 1, but for a few that are coarsely rounded.
_FAR, _VERY_FAR = 3, 10
_STRETCH_ROWS, _LEAST_FAR_ROWS, _LEAST_SHARE = 256, 4, 0.01
_ROWS_AT_ONCE = 4096
_HEAD_ROWS, _LEAST_DIM, _MOST_ZEROS = 32, 128, 8


@dataclass(frozen=True)
class Verdict:
    """Of the rows of one file."""

    first_row: int
    rows: int
    strangers: int
    far: int
    very_far: int
    has_bad_stretch: bool
    examples: list[tuple[int, bytes]]  # the numbers and keys of the first far rows

    def __add__(self, later: "Verdict") -> "Verdict":
        return Verdict(
            self.first_row,
            self.rows + later.rows,
            self.strangers + later.strangers,
            self.far + later.far,
            self.very_far + later.very_far,
            self.has_bad_stretch or later.has_bad_stretch,
            (self.examples + later.examples)[:EXAMPLES],
        )

    @property
    def is_certain(self) -> bool:
        are_many = self.far >= max(_LEAST_FAR_ROWS, _LEAST_SHARE * self.rows)
        return self.has_bad_stretch or are_many or 2 * self.very_far > self.rows


def judge(signature: Signature, rows: np.ndarray) -> Verdict:
    """Its examples have no keys."""
    distances = np.zeros(len(rows))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        distances[some] = signature.distances(rows[some])
        distances[some][signature.with_foreign_zeros(rows[some])] = np.inf
    far = np.flatnonzero(distances > _FAR)
    spans = far[_LEAST_FAR_ROWS:] - far[:-_LEAST_FAR_ROWS]
    return Verdict(
        first_row=0,
        rows=len(rows),
        strangers=int(np.count_nonzero(distances > 1)),
        far=len(far),
        very_far=int(np.count_nonzero(distances > _VERY_FAR)),
        has_bad_stretch=bool((spans < _STRETCH_ROWS).any()),
        examples=[(row, b"") for row in far[:EXAMPLES].tolist()],
    )


def refuse_strangers(
    signature: Signature | None, rows: np.ndarray, name: str, own: str = "the transform's"
) -> None:
    """For (n, d) rows in memory."""
    if signature and (verdict := judge(signature, rows)).is_certain:
        raise InputError(
            f"{verdict.strangers:,} of the {verdict.rows:,} row(s) of {name} are from another "
            f"model than {own}",
            f"Embed them with {own} model, and leave them unprocessed. To use them as they are, "
            "pass --no-model-check.",
        ).with_figures(gate="model_check", rows=verdict.strangers)


@dataclass(frozen=True)
class Strangers(Statistic[dict[str, Verdict]]):
    """A verdict for each file."""

    signature: Signature

    name = "model check"
    summary_type = dict[str, Verdict]
    by_file = True

    @property
    def key(self) -> str:
        arrays = map(np.asarray, vars(self.signature).values())
        return f"strangers-{digest(*(array.tobytes() for array in arrays))}"

    def chunk(self, block: Block) -> dict[str, Verdict]:
        verdict = judge(self.signature, block.vectors)
        examples = [(row, block.word(row)) for row, _ in verdict.examples]
        return self.shifted({block.file: replace(verdict, examples=examples)}, block.first_row)

    def combine(self, summaries: Iterable[dict[str, Verdict]]) -> dict[str, Verdict]:
        files: dict[str, Verdict] = {}
        for summary in summaries:
            for file, verdict in summary.items():
                files[file] = files[file] + verdict if file in files else verdict
        return files

    def shifted(self, summary: dict[str, Verdict], rows: int) -> dict[str, Verdict]:
        return {
            file: replace(
                each,
                first_row=each.first_row + rows,
                examples=[(row + rows, key) for row, key in each.examples],
            )
            for file, each in summary.items()
        }


@dataclass(frozen=True)
class ZeroPattern:
    """Of the first rows of a block."""

    file: str
    row: int
    zero: frozenset[int]  # the values that are zero in all of them
    small: frozenset[int]  # those, and the ones that rounding could make zero


class ZeroPatterns(Statistic[list[ZeroPattern]]):
    """One for each set of zero values. Two that disagree are two models', with no fit needed."""

    name = key = "patterns"
    summary_type = list[ZeroPattern]
    by_file = True

    def chunk(self, block: Block) -> list[ZeroPattern]:
        rows = block.vectors[:_HEAD_ROWS]
        if len(rows) < _HEAD_ROWS or rows.shape[1] < _LEAST_DIM:
            return []
        is_zero = np.abs(rows) < 1e-6
        # Hand-made features, counts and copies of one row have zeros that say nothing of a model.
        is_unit = (np.abs(row_norms(rows) - 1) < 0.01).all()
        if not is_unit or is_zero.sum(axis=1).max() > _MOST_ZEROS or np.mean(rows < 0) < 0.3:
            return []
        if np.mean(np.linalg.norm(np.diff(rows, axis=0), axis=1) > 0.1) < 0.5:
            return []
        is_small = np.median(np.abs(rows), axis=0) < 0.2 / np.sqrt(rows.shape[1])
        zero, small = (frozenset(np.flatnonzero(x).tolist()) for x in (is_zero.all(0), is_small))
        return [ZeroPattern(block.file, block.first_row, zero, small)]

    def combine(self, summaries: Iterable[list[ZeroPattern]]) -> list[ZeroPattern]:
        patterns: dict[frozenset[int], ZeroPattern] = {}
        for pattern in (pattern for summary in summaries for pattern in summary):
            known = patterns.get(pattern.zero)
            if not known or len(pattern.small) < len(known.small):
                patterns[pattern.zero] = pattern
        return list(patterns.values())

    def shifted(self, summary: list[ZeroPattern], rows: int) -> list[ZeroPattern]:
        return [replace(pattern, row=pattern.row + rows) for pattern in summary]
