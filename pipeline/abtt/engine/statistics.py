"""What a statistic of rows declares, and how the engine takes any of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from abtt.engine.overlap import fetched
from abtt.engine.runner import Runner, interruptible
from abtt.engine.steps import Step, run_steps
from abtt.storage.checkpoint import Done, write_file
from abtt.storage.digest import HashedRange
from abtt.storage.location import Location
from abtt.table.block import Block
from abtt.table.reading import Reading
from abtt.table.table import Table

T = TypeVar("T")
_FILES_PER_TASK = 16


class Statistic(ABC, Generic[T]):
    """Sums rows up as a `T`. A subclass is a frozen record, which is sent to the workers."""

    name: ClassVar[str]
    summary_type: ClassVar[type]  # a dataclass of plain values, unless `dump` is overridden
    by_file: ClassVar[bool] = False  # so the first pass gives it blocks of one `file` each
    is_large: ClassVar[bool] = False  # so a split's summary stays in the split's file
    overwrites: ClassVar[bool] = False  # a fresh block's vectors, so it is taken last

    @property
    @abstractmethod
    def key(self) -> str:
        """A name for all that a summary depends on, beside the rows."""

    @abstractmethod
    def chunk(self, block: Block) -> Any:
        """The summary of one block, or what `add` and `finalize` go on to make one of."""

    @abstractmethod
    def combine(self, summaries: Iterable[T]) -> T:
        """They come in the order of their rows. There may be none."""

    def add(self, so_far: Any, block: Block) -> Any:
        """Takes in a split's next block."""
        return self.combine([so_far, self.chunk(block)])

    def finalize(self, so_far: Any) -> T:
        """After a split's last block."""
        return so_far

    def shifted(self, summary: T, rows: int) -> T:
        """The first pass counts `first_row` from the start of a split, so many `rows` in."""
        return summary

    def suits_first_pass(self, reading: Reading, reparses: bool) -> bool:
        return True

    def dump(self, summary: T) -> Sequence[Any]:
        """The buffers to save."""
        return [msgspec.msgpack.encode(summary)]

    def load(self, data: Any) -> T:
        return msgspec.msgpack.decode(data, type=self.summary_type)


class Tally(Generic[T]):
    """One statistic of one split, as its blocks pass."""

    def __init__(self, statistic: Statistic[T]) -> None:
        self.statistic = statistic
        self._so_far: Any = None

    def add(self, block: Block) -> None:
        if self._so_far is None:
            self._so_far = self.statistic.chunk(block)
        else:
            self._so_far = self.statistic.add(self._so_far, block)

    def summary(self) -> T:
        if self._so_far is None:
            return self.statistic.combine([])
        return self.statistic.finalize(self._so_far)


def _of_split(statistic: Statistic[T], split: Table) -> T:
    tally = Tally(statistic)
    for block in interruptible(split.blocks()):
        tally.add(block)
        del block  # so that the next block takes this one's memory
    return tally.summary()


def _save_split(statistic: Statistic[T], folder: Location, name: str, split: Table) -> Done:
    return Done([write_file(folder, name, *statistic.dump(_of_split(statistic, split)))])


def _combine_pair(statistic: Statistic[T], earlier: T, later: T) -> T:
    return statistic.combine([earlier, later])


def _combine_files(
    statistic: Statistic[T], folder: Location, files: list[tuple[HashedRange, int]]
) -> T:
    def read(saved: tuple[HashedRange, int]) -> T:
        file, shift = saved
        return statistic.shifted(statistic.load(file.read(folder)), shift)

    first_file, _ = files[0]
    return statistic.combine(fetched(read, files, folder, first_file.length))


def combine_saved(
    statistic: Statistic[T], files: list[tuple[HashedRange, int]], folder: Location, runner: Runner
) -> T:
    """Large summaries, each with the rows to shift it by, are merged by a fixed tree of tasks."""
    groups = [files[i : i + _FILES_PER_TASK] for i in range(0, len(files), _FILES_PER_TASK)]
    of_group = partial(_combine_files, statistic, folder)
    return runner.reduce("merge", of_group, partial(_combine_pair, statistic), groups)


def scan(statistic: Statistic[T], table: Table, runner: Runner, folder: Location | None) -> T:
    """A pass of its own. A stopped run resumes it, if it is large and there is a `folder`."""
    if folder is None or not statistic.is_large:
        of_split, combine = partial(_of_split, statistic), partial(_combine_pair, statistic)
        return runner.scan_splits(statistic.name, table, of_split, combine)
    steps = []
    for split in table.split(runner.plan.sizes.split_rows):
        name = f"{statistic.key}-{split.first_row}"
        steps.append(Step(name, partial(_save_split, statistic, folder, name, split), split.rows))
    results = run_steps(statistic.name, steps, folder, runner)
    return combine_saved(statistic, [(done.written[0], 0) for done in results], folder, runner)
