"""Open and plan: the steps of every job and every analysis that read no more than headers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from abtt.engine.monitor import Monitor
from abtt.engine.plan import Room
from abtt.engine.runner import Runner
from abtt.engine.scheduler import import_cluster_meanwhile, open_runner
from abtt.errors import InputError
from abtt.jobs.defaults import Holds, with_method
from abtt.maths.methods import resolve
from abtt.options import Options
from abtt.sources.input import Input, as_input
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import OpenTable, ParsedSource, Source
from abtt.storage.location import Location
from abtt.table.reading import COPIES_OF_A_BLOCK
from abtt.table.request import Needs, Request
from abtt.table.table import check_dimension


@dataclass(frozen=True)
class Opened:
    """Several sources are one table, in the order given."""

    sources: list[Source]
    side: SideInputs
    request: Request
    options: Options  # with the method that the table calls for
    output_dim: int
    held_before: Holds | None  # what an earlier run of the same job found

    @property
    def source(self) -> Source:
        return self.sources[0]

    @property
    def holds(self) -> Holds:
        return self.held_before or ("words" if self.source.holds_words else "documents")


def open_source(source: Any, side: SideInputs, needs: Needs, spool: Location) -> Source:
    request = side.request(needs)
    source = as_input(source)
    if isinstance(source, Input):
        if source.location and source.location.is_s3:
            import_cluster_meanwhile(side.options.resources)
        return source.open(request, spool)
    if isinstance(source, OpenTable):
        return source._as_source(request)
    if isinstance(source, Source):
        return source
    from abtt.sources.memory import read_in_memory  # brings in Arrow's compute kernels

    return ParsedSource(read_in_memory(source, request), request)


def open_sources(
    given: Sequence[Any],
    side: SideInputs,
    needs: Needs,
    spool: Location,
    fits: bool,
    only_tries: bool = False,
    held_before: Holds | None = None,
) -> Opened:
    _ = side.counts  # a fault in them is told before a source is unpacked
    sources = [open_source(each, side, needs, spool / str(n)) for n, each in enumerate(given)]
    first = sources[0]
    for source in sources:
        if source.dim != first.dim:
            raise InputError(
                f"{source.name} has {source.dim} dimensions, and {first.name} has {first.dim}",
                "Give parts of one table.",
            )
    opened = Opened(sources, side, side.request(needs), side.options, first.dim, held_before)
    if side.transform:
        check_dimension(side.transform, first.dim)
        return replace(opened, output_dim=side.transform.output_dim)
    if not fits:
        return opened
    options = side.options
    fitting = with_method(options.fitting, options.writing.dtype, opened.holds, first, only_tries)
    _, output_dim = resolve(fitting.method, first.dim, fitting.components, fitting.dim)
    return replace(opened, options=replace(options, fitting=fitting), output_dim=output_dim)


def planned(
    opened: Opened,
    monitor: Monitor,
    takes_moments: bool,
    copies: float = COPIES_OF_A_BLOCK,
    room: Room | None = None,
) -> AbstractContextManager[Runner]:
    """Each of the caller's own tasks holds `copies` of a block."""
    workloads = (source.workload(takes_moments) for source in opened.sources)
    work = max(workloads, key=lambda work: work.task_bytes(1024))
    # Dropping some of a block's rows copies the rest, and so does weighing them.
    weighs = not opened.side.weighting.is_plain
    more_copies = opened.request.skip_bad_rows + weighs
    work = replace(
        work,
        room=room or Room(),
        added_dim=max(0, opened.output_dim - work.dim),
        held_copies=max(copies, work.held_copies) + more_copies,
    )
    return open_runner(work, opened.options.resources, monitor)
