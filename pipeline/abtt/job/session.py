"""A source held open for work that writes no table: fitting, scoring, inspecting."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from abtt.errors import UsageError
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.formats.reading import Reading
from abtt.job.embeddings import Embeddings, source_of
from abtt.job.fitting import fit_with, load_map
from abtt.job.options import METHOD, READING, RESOURCES, Options
from abtt.job.source import Source, weighting_of
from abtt.maths.affine import AffineMap
from abtt.maths.methods import METHODS, resolve
from abtt.maths.moments import Moments
from abtt.passes.monitor import Monitor
from abtt.passes.runner import Runner
from abtt.passes.scheduler import Resources, open_runner
from abtt.passes.weights import Weighting
from abtt.store.workspace import Scratch
from abtt.table.table import Table, check_dimension

OPENING = (*READING, *RESOURCES, "scratch")
ANALYSIS = (*OPENING, *METHOD, "transform")


class Session:
    def __init__(self, source: Source, options: Options, runner: Runner, table: Table) -> None:
        self.source, self.options, self.runner, self.table = source, options, runner, table
        self._moments: dict[Any, Moments] = {}

    def moments(self, weighting: Weighting) -> Moments:
        key = (weighting.kind, weighting.fit_rows, weighting.skips_zero_rows)
        if key not in self._moments:
            self._moments[key] = self.source.moments(weighting, self.runner)
        return self._moments[key]

    @cached_property
    def weighting(self) -> Weighting:
        return weighting_of(self.options)

    @cached_property
    def affine(self) -> AffineMap:
        """The given transform, or one fitted as the options say."""
        if self.options.transform:
            return load_map(Location.parse(self.options.transform))
        self.source.warn_about(self.weighting, self.runner)
        return fit_with(self.moments(self.weighting), self.options)

    def describe(self) -> dict[str, Any]:
        """The fields that every analysis starts its result with."""
        options = self.options
        count = len(self.affine.components) if self.affine.matrix is None else None
        if not options.transform and METHODS[options.method].default_components:
            count, _ = resolve(options.method, self.table.dim, options.components, options.dim)
        return {
            "source": self.source.name,
            "words": self.table.rows,
            "dimensions": self.table.dim,
            "method": self.affine.method,
            "components": count,
            "settings": options.changed((*READING, *METHOD, "transform")),
            "warnings": self.runner.monitor.warnings,
        }


@contextmanager
def open_session(
    source: Any, options: Options, fits: bool = True, task_bytes: int = 0
) -> Iterator[Session]:
    """`task_bytes` is what each of the caller's own tasks holds beside its block.

    The table's files last as long as the table, which may be longer than the session.
    """
    scratch = Scratch(Location.parse(options.scratch) if options.scratch else None)
    with ExitStack() as on_failure, ExitStack() as stack:
        on_failure.enter_context(closing(scratch))
        stack.enter_context(expected_failures(scratch.folder))
        if isinstance(source, Embeddings):
            opened = source_of(source, options)
        elif not isinstance(source, str | os.PathLike):
            raise UsageError(
                f"the source is a {type(source).__name__}",
                "Give a path, or abtt.Embeddings(words, vectors).",
            )
        else:
            opened = Source.open(Location.parse(source), options, scratch.spool)
        if options.transform:
            check_dimension(load_map(Location.parse(options.transform)), opened.dim)
        elif fits:
            resolve(options.method, opened.dim, options.components, options.dim)
        work = opened.workload(fits)
        work = replace(work, task_overhead=work.task_overhead + task_bytes)
        runner = stack.enter_context(open_runner(work, options.group(Resources), Monitor()))
        stages = isinstance(opened.content, Reading)
        plain = Weighting(skips_zero_rows=options.keep_zero_rows)
        opened.load(scratch.folder if stages else None, runner, plain if fits else None)
        table = replace(opened.table, owner=scratch) if stages else opened.table
        yield Session(opened, options, runner, table)
        if stages:
            on_failure.pop_all()
