"""Makes the lengths for a table's words, and checks that saved ones fit a table."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from abtt.engine.monitor import Monitor
from abtt.engine.runner import Runner, interruptible
from abtt.errors import InputError
from abtt.maths.affine import AffineMap
from abtt.maths.lengths import CountLengths, Lengths, RankedTable, RankLengths
from abtt.table import word_arrays
from abtt.table.counts import Counts
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_MODULUS = 1 << 64


@dataclass(frozen=True)
class Census:
    """What lengths need to know of some rows' words. It is the same however they are cut."""

    rows: int = 0
    counted: int = 0
    total: int = 0  # of the words' hashes
    signature: int = 0  # the same, with each times 2 × its row + 1

    def __add__(self, later: "Census") -> "Census":
        signature = self.signature + later.signature + 2 * self.rows * later.total
        return Census(
            self.rows + later.rows,
            self.counted + later.counted,
            (self.total + later.total) % _MODULUS,
            signature % _MODULUS,
        )


def census_of(groups: Iterable[tuple[Words, int]], lengths: Lengths | None) -> Census:
    def of_words(words: Words) -> Census:
        hashes = word_arrays.hashes(words)
        known = lengths.probability_of(hashes) if isinstance(lengths, CountLengths) else np.empty(0)
        # The hash is linear in a word's bytes, so without this, reorderings could cancel out.
        mixed = hashes ^ (hashes >> np.uint64(29))
        places = 2 * np.arange(len(words), dtype=np.uint64) + np.uint64(1)
        return Census(
            len(words), int(np.count_nonzero(known)), int(mixed.sum()), int((mixed * places).sum())
        )

    return reduce(add, (of_words(words) for words, _ in groups if len(words)), Census())


def _of_part(lengths: Lengths | None, part: Table) -> Census:
    return census_of(interruptible(part.word_groups()), lengths)


def table_census(table: Table, lengths: Lengths | None, runner: Runner) -> Census:
    return runner.scan_splits("lengths", table, partial(_of_part, lengths), add)


def _tell_coverage(census: Census, monitor: Monitor) -> None:
    tell = monitor.warn if 4 * census.counted < census.rows else monitor.note
    tell(
        f"the counts cover {census.counted:,} of {census.rows:,} words; "
        "the others are taken to be rare, and are not shortened"
    )


def fit_lengths(
    counts: Counts | None,
    censuses: Callable[[Lengths | None], Sequence[Census]],
    monitor: Monitor,
) -> Lengths:
    """`censuses` gives that of each part of the table."""
    if counts:
        lengths = CountLengths(counts.hashes, counts.values / (counts.total or 1))
        if not (whole := reduce(add, censuses(lengths))).counted:
            raise InputError(
                "the counts have none of the table's words",
                "Check --counts, or leave it out to go by rank.",
            )
        _tell_coverage(whole, monitor)
        return lengths
    whole, parts = Census(), []
    for part in censuses(None):
        parts.append(RankedTable(part.rows, part.signature, whole.rows))
        whole += part
    return RankLengths(tuple(dict.fromkeys([RankedTable(whole.rows, whole.signature, 0), *parts])))


def matched(affine: AffineMap, census: Census, name: str, monitor: Monitor) -> AffineMap:
    """A transform with lengths, made ready for the table of this census."""
    if not isinstance(lengths := affine.lengths, RankLengths):
        _tell_coverage(census, monitor)
        return affine
    found = [t for t in lengths.tables if (t.rows, t.signature) == (census.rows, census.signature)]
    if len(found) != 1:
        problem = "several of its parts had the words of" if found else "that is not"
        raise InputError(
            f"the transform's lengths go by rank in the table of {lengths.tables[0].rows:,} words "
            f"that it was fitted on, and {problem} {name}, with {census.rows:,} read",
            "Give the same words in the same order, with the same --limit and --word-column. "
            "Or fit with --counts, whose lengths go by word.",
        )
    return replace(affine, lengths=replace(lengths, rows_before=found[0].rows_before))
