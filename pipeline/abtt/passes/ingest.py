"""The first pass: check every row of a source, index or stage it, and take its moments."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from abtt.errors import InputError
from abtt.files.digest import HashedRange
from abtt.files.location import Location
from abtt.formats.reading import Decoded, Part, Reading, ReadOptions
from abtt.passes.duplicates import PartHashes, warn_of_duplicates
from abtt.passes.runner import Pending, Runner
from abtt.passes.staging import Assignment, Refetch, Settings, StagedBlock, stage_part
from abtt.store.checkpoint import Done
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.table import Table

_TASKS_PER_SLOT = 32  # in one graph: enough to keep slots busy, few enough to stop soon on an error
_MAX_CARRIED_PARTS = 8
_SHOWN_DROPS = 10
_LARGEST_CACHED_COPY = 2 << 30
# A part of a stream is one block; wider than this, its moments would outweigh its rows.
_WIDEST_STREAM_WITH_MOMENTS = 1024


@dataclass
class Ingested:
    table: Table
    moments: list[HashedRange]  # one for each part, or none if they were not taken
    dropped_rows: int


@dataclass
class _Tally:
    """Joins the parts' results in file order."""

    reading: Reading
    settings: Settings
    stored: list[StagedBlock] = field(default_factory=list)
    hashes: list[PartHashes] = field(default_factory=list)
    moments: list[HashedRange] = field(default_factory=list)
    remarks: list[tuple[str, str]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    consumed: int = 0
    next_byte: int | None = None

    def started_wrongly(self, done: Done) -> bool:
        span = done.facts["bytes"]
        return span is not None and self.next_byte not in (None, span[0])

    def _place(self, position: int) -> str:
        number = self.reading.first_position + self.consumed + position
        return f"{self.reading.name}, {self.reading.unit} {number:,}"

    def accept(self, done: Done) -> None:
        facts = done.facts
        if facts["failure"]:
            position, _, text, remedy = facts["failure"]
            raise InputError(f"{self._place(position)}: {text}", remedy)
        for position, kind, text, _ in facts["remarks"]:
            if sum(seen == kind for seen, _ in self.remarks) < _SHOWN_DROPS:
                self.remarks.append((kind, f"{self._place(position)}: {text}"))
        self.counts.update(facts["counts"])
        extents = [self._extent(entry, done.spans) for entry in facts["blocks"]]
        self.stored += extents
        self.hashes.append(PartHashes(done.spans[facts["hashes"]], extents))
        self.moments += done.spans[facts["hashes"] + 1 :]
        self.rows += _rows_in(done)
        self.consumed += facts["consumed"]
        self.next_byte = facts["bytes"][1] if facts["bytes"] else None

    def _extent(self, entry: dict[str, Any], spans: list[HashedRange]) -> StagedBlock:
        vectors: HashedRange | Refetch
        if "vectors" in entry:
            vectors = spans[entry["vectors"]]
        else:
            assert self.reading.reread
            address = tuple(entry["address"])
            vectors = Refetch(self.reading.reread, address, entry["digest"], self.reading.name)
        folder, words = self.settings.folder, spans[entry["words"]]
        return StagedBlock(folder, entry["rows"], words, vectors, self.settings.bypasses_cache)


def _rows_in(done: Done) -> int:
    return sum(entry["rows"] for entry in done.facts["blocks"])


def _read_ahead(parts: Iterator[Part], depth: int) -> Generator[Part, None, None]:
    """Decompress on a thread of its own while the tasks work on what came before."""
    ready: queue.Queue[Part | BaseException | None] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
        try:
            for part in parts:
                ready.put(part)
                if stop.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=produce, name="abtt-reader", daemon=True).start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        stop.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # frees a producer that is waiting for room


def _assign(name: str, part: Any, max_rows: int | None) -> Assignment | Pending:
    if isinstance(part, Pending):
        return Pending(part.value, partial(_assign_value, name, part.wrap, max_rows))
    return Assignment(name, part, max_rows)


def _assign_value(name: str, wrap: Callable[[Any], Part], rows: int | None, value: Any) -> Any:
    return Assignment(name, wrap(value), rows)


def ingest(
    reading: Reading, options: ReadOptions, folder: Location, runner: Runner, takes_moments: bool
) -> Ingested:
    # Workers cannot read a file that is on this machine alone, so it is decoded here for them.
    relayed = runner.is_cluster and reading.access == "private"
    streamed = reading.access == "stream"
    rereads = reading.reread is not None and not relayed
    total = min(reading.estimated_rows, options.limit or reading.estimated_rows)
    copied_here = 4 * total * reading.dim * (folder.is_local and not rereads)
    settings = Settings(
        folder,
        reading.dim,
        rereads=rereads,
        skip_bad_rows=options.skip_bad_rows,
        takes_moments=takes_moments
        and not (streamed and reading.dim > _WIDEST_STREAM_WITH_MOMENTS),
        keep_zero_rows=options.keep_zero_rows,
        bypasses_cache=copied_here > _LARGEST_CACHED_COPY,
    )
    task, tally, limit = partial(stage_part, settings), _Tally(reading, settings), options.limit
    source = reading.parts(runner.plan.sizes)
    wave_size = runner.slots * _TASKS_PER_SLOT
    if relayed:
        source, wave_size = (Decoded(list(part.parse())) for part in source), 2
    if streamed:
        wave_size = min(runner.slots, _MAX_CARRIED_PARTS)
    if limit:
        wave_size = 1  # each part must know how many rows are still wanted
    parts = _read_ahead(source, wave_size) if streamed else (part for part in source)

    monitor = runner.monitor
    for warning in reading.warnings:
        monitor.warn(warning)
    with monitor.stage("ingest", total) as advance, closing(parts):
        numbered = enumerate(parts)
        while tally.rows != limit and (wave := list(islice(numbered, wave_size))):
            wanted = limit - tally.rows if limit else None
            tasks = [_assign(f"part-{index}", part, wanted) for index, part in wave]
            results = runner.map("ingest", task, tasks, lambda _, done: advance(_rows_in(done)))
            for assignment, done in zip(tasks, results, strict=True):
                if tally.started_wrongly(done):
                    assert isinstance(assignment, Assignment) and tally.next_byte
                    part = assignment.part.starting_at(tally.next_byte)
                    again = replace(assignment, name=f"{assignment.name}-again", part=part)
                    [done] = runner.map("ingest", task, [again])
                tally.accept(done)
                monitor.count_task("ingest", done.reused)
            del wave, tasks
        _conclude(tally, options, runner)
    return Ingested(Table(tuple(tally.stored), reading.dim), tally.moments, tally.counts["bad"])


def _conclude(tally: _Tally, options: ReadOptions, runner: Runner) -> None:
    reading, warn, dropped = tally.reading, runner.monitor.warn, tally.counts["bad"]
    declared, found = reading.declared_rows, tally.rows + dropped
    cut_short = tally.rows == options.limit
    if declared is not None and (found > declared or (found < declared and not cut_short)):
        problem = f"the header of {reading.name} declares {declared:,} rows, but the file has "
        problem += f"only {found:,}: it may be truncated" if found < declared else f"{found:,}"
        if not options.skip_bad_rows:
            raise InputError(problem, f"{CHECK_THE_FILE} --skip-bad-rows keeps the rows it has.")
        warn(problem)
    for kind, count in tally.counts.items():
        examples = [text for seen, text in tally.remarks if seen == kind]
        if kind == "bad":
            for text in examples:
                warn(f"dropped {text}")
            warn(f"dropped {count:,} bad row(s) of {reading.name} in all")
        else:
            warn(examples[0] + (f" (and {count - 1:,} more like it)" if count > 1 else ""))
    if not tally.rows:
        raise InputError(f"{reading.name} has no rows that can be read", CHECK_THE_FILE)
    warn_of_duplicates(reading.name, tally.hashes, tally.settings.folder, runner)
