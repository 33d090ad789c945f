"""The first pass: check every row of a source, index or stage it, and take its statistics."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from abtt.engine.graph import Pending
from abtt.engine.overlap import read_ahead
from abtt.engine.reparsing import ReparsedSplit
from abtt.engine.runner import Runner
from abtt.engine.staging import (
    EXAMPLES_PER_KIND,
    Assignment,
    PassSettings,
    StagedBlock,
    StagedSplit,
    stage_split,
)
from abtt.engine.statistics import Statistic, combine_saved
from abtt.errors import InputError
from abtt.publish.workspace import cache_folder
from abtt.storage.location import Location
from abtt.storage.mirror import Mirror
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.reading import Decoded, Reading, Remark, Split
from abtt.table.request import Request
from abtt.table.table import StoredBlock, Table

T = TypeVar("T")
_LARGEST_CACHED_COPY = 2 << 30
_FEW_ROWS = 10_000  # their words take too little memory to plan for


@dataclass
class Ingested:
    """The splits' results, joined in file order."""

    reading: Reading
    settings: PassSettings
    limit: int | None
    splits: list[StagedSplit] = field(default_factory=list)
    reparsed: list[ReparsedSplit] = field(default_factory=list)
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    consumed: int = 0

    def _placed(self, remark: Remark) -> str:
        return f"{self.reading.place(self.consumed + remark.position)}: {remark.text}"

    def accept(self, split: StagedSplit) -> None:
        found = split.remarks
        if found.failure:
            raise InputError(self._placed(found.failure), found.failure.remedy)
        for remark in found.examples:
            if len(self.examples[remark.kind]) < EXAMPLES_PER_KIND:
                self.examples[remark.kind].append(self._placed(remark))
        self.counts.update(found.counts)
        self.splits.append(split)
        self.rows += split.rows
        self.consumed += found.consumed

    @property
    def dropped_rows(self) -> int:
        return self.counts["bad"]

    @property
    def missing_rows(self) -> int:
        """Those that a header declares and the file lacks."""
        declared = self.reading.declared_rows if self.rows != self.limit else None
        return max(0, (declared or 0) - self.rows - self.dropped_rows)

    @property
    def null_rows(self) -> int:
        return sum(split.null_rows for split in self.splits)

    @property
    def files_read(self) -> int:
        """The others' results were there already."""
        pairs = zip(self.reparsed, self.splits, strict=False)
        return len({name for each, done in pairs if not done.reused for name in each.split.files})

    def took(self, statistic: Statistic) -> bool:
        return statistic.key in (each.key for each in self.settings.statistics)

    def summary(self, statistic: Statistic[T], runner: Runner) -> T:
        """Of a statistic that it `took`."""
        key = statistic.key
        first_rows = accumulate((split.rows for split in self.splits), initial=0)
        placed = list(zip(self.splits, first_rows, strict=False))
        if statistic.is_large and placed:
            files = [(split.large[key], first_row) for split, first_row in placed]
            return combine_saved(statistic, files, self.settings.folder, runner)
        return statistic.combine(
            statistic.shifted(statistic.load(split.small[key]), first_row)
            for split, first_row in placed
        )

    def table(self, with_columns: bool) -> Table:
        """Without columns, rows that are parsed again are quicker to read."""
        reading = self.reading
        stored: list[StoredBlock] = [
            each if with_columns else replace(each, split=each.split.without_columns())
            for each in self.reparsed
        ]
        stored += (StagedBlock(self.settings, b) for split in self.splits for b in split.blocks)
        return Table(tuple(stored), reading.dim, left_out=reading.left_out)


def _assign(name: str, split: Any, max_rows: int | None) -> Assignment | Pending:
    if isinstance(split, Pending):
        return Pending(split.value, partial(_assign_value, name, split.wrap, max_rows))
    return Assignment(split.key or name, split, max_rows)


def _assign_value(name: str, wrap: Callable[[Any], Split], rows: int | None, value: Any) -> Any:
    return Assignment(name, wrap(value), rows)


def ingest(
    reading: Reading,
    request: Request,
    folder: Location,
    runner: Runner,
    statistics: Sequence[Statistic],
) -> Ingested:
    # Workers cannot read a file that is on this machine alone, so it is decoded here for them.
    relayed = runner.is_cluster and reading.access == "private"
    streamed = reading.access == "stream"
    reread = None if relayed else reading.reread
    reparses = reading.reparses and not (relayed or streamed)
    total = min(reading.estimated_rows, request.limit or reading.estimated_rows)
    copied_here = 4 * total * reading.dim * (folder.is_local and not reread and not reparses)
    taken = [each for each in statistics if each.suits_first_pass(reading, reparses)]
    if not (folder.is_local or runner.is_cluster):
        folder = replace(folder, mirror=Mirror(cache_folder()))
    settings = PassSettings(
        reading.name,
        folder,
        reading.dim,
        reread,
        reparses,
        skip_bad_rows=request.skip_bad_rows,
        statistics=tuple(sorted(taken, key=lambda each: each.overwrites)),
        bypasses_cache=copied_here > _LARGEST_CACHED_COPY,
        passes_words=not folder.is_local and 0 < total <= _FEW_ROWS,
        allows_non_finite=request.allows_non_finite,
    )
    task, limit = partial(stage_split, settings), request.limit
    ingested = Ingested(reading, settings, limit)
    source = reading.splits(runner.plan.sizes)
    if relayed:
        source = (Decoded(list(split.parse())) for split in source)

    # Decompressing goes on while the tasks work on what came before.
    splits = (
        read_ahead(source, runner.plan.threads + 1) if streamed else (split for split in source)
    )
    carries_rows = streamed or relayed
    unaccepted: deque[Split] = deque()

    def wanted() -> int | None:
        return limit - ingested.rows if limit else None

    def assignments() -> Iterator[Assignment | Pending]:
        for index, split in enumerate(splits):
            # One that carries its rows is never parsed again, and must not be held.
            unaccepted.append(Split() if carries_rows else split)
            yield _assign(f"split-{index}", split, wanted())

    def stage(assignment: Assignment | Pending) -> StagedSplit:
        return runner.map("ingest", task, [assignment])[0]

    monitor = runner.monitor
    for warning in reading.warnings:
        monitor.warn(warning)
    with monitor.stage("ingest", total) as advance:
        if limit:  # each split must know how many rows are still wanted
            results = (stage(assignment) for assignment in assignments())
        else:
            results = runner.stream(
                "ingest", task, assignments(), lambda done: advance(done.rows), carries_rows
            )
        with closing(splits), closing(results):
            for index, done in enumerate(results):
                split = unaccepted.popleft()
                before = ingested.splits[-1].remarks.byte_range if ingested.splits else None
                if before and (again := split.corrected(before, done.remarks.byte_range)):
                    done = stage(Assignment(f"redo-{index}", again, wanted()))
                ingested.accept(done)
                is_last = ingested.rows == limit
                if reparses:
                    ingested.reparsed.append(
                        ReparsedSplit(
                            reading.name,
                            split,
                            done.rows,
                            done.vectors_digest,
                            is_last,
                            request.allows_non_finite,
                        )
                    )
                monitor.count_task("ingest", done.reused)
                if limit:
                    advance(done.rows)
                if is_last:
                    break
        _conclude(ingested, request, runner)
    return ingested


def _conclude(ingested: Ingested, request: Request, runner: Runner) -> None:
    reading, warn, dropped = ingested.reading, runner.monitor.warn, ingested.dropped_rows
    declared, found = reading.declared_rows, ingested.rows + dropped
    cut_short = ingested.rows == request.limit
    if declared is not None and (found > declared or (found < declared and not cut_short)):
        problem = f"the header of {reading.name} declares {declared:,} rows, but the file has "
        problem += f"only {found:,}: it may be truncated" if found < declared else f"{found:,}"
        if not request.skip_bad_rows:
            raise InputError(problem, f"{CHECK_THE_FILE} --skip-bad-rows keeps the rows it has.")
        warn(problem)
    for kind, count in ingested.counts.items():
        examples = ingested.examples[kind]
        if kind == "bad":
            for text in examples:
                warn(f"dropped {text}")
            warn(f"dropped {count:,} bad row(s) of {reading.name} in all")
        else:
            warn(examples[0] + (f" (and {count - 1:,} more like it)" if count > 1 else ""))
    may_be_empty = request.known_dim and reading.whole_rows and not dropped
    if not (ingested.rows or reading.has_rows_elsewhere or may_be_empty):
        raise InputError(f"{reading.name} has no rows that can be read", CHECK_THE_FILE)
