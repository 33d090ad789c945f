"""Open, plan, load and fit: the steps that every job and every analysis starts with."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

from abtt.engine.lengths import Census, fit_lengths, matched
from abtt.engine.moments import WeightedMoments, merge_pair
from abtt.engine.monitor import Monitor
from abtt.engine.runner import Runner
from abtt.engine.scheduler import import_cluster_meanwhile, open_runner
from abtt.engine.statistics import Statistic
from abtt.engine.weights import Weighting
from abtt.errors import InputError, UsageError
from abtt.formats.models.kind import ModelKind
from abtt.jobs.cautions import refuse_own_result, warn_of_processing_again
from abtt.jobs.defaults import Holds, has_unit_rows, with_method, with_switches
from abtt.maths.affine import AffineMap
from abtt.maths.drift import Profile, unstable_gap
from abtt.maths.lengths import Lengths
from abtt.maths.maps import fit_map
from abtt.maths.methods import METHODS, resolve
from abtt.maths.moments import Moments
from abtt.options import METHOD, READING, RESOURCES, Options
from abtt.options.records import FittingOptions, ResourceOptions
from abtt.publish.workspace import Scratch
from abtt.sources.input import Input, as_input
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import OpenTable, ParsedSource, Source
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.table.reading import COPIES_OF_A_BLOCK
from abtt.table.request import Needs, Request
from abtt.table.table import Table, check_dimension

OPENING = (*READING, *RESOURCES, "scratch")
ANALYSIS = (*OPENING, *METHOD, "transform", "dtype")


def _opened(source: Any, request: Request, resources: ResourceOptions, spool: Location) -> Source:
    source = as_input(source)
    if isinstance(source, Input):
        if source.location and source.location.is_s3:
            import_cluster_meanwhile(resources)
        return source.open(request, spool)
    if isinstance(source, OpenTable):
        return source._as_source(request)
    if isinstance(source, Source):
        return source
    from abtt.sources.memory import read_in_memory  # brings in Arrow's compute kernels

    return ParsedSource(read_in_memory(source, request), request)


def fit_with(
    moments: Moments, fitting: FittingOptions, keep_zero_rows: bool | None, unit_in: bool = False
) -> AffineMap:
    affine = fit_map(moments, fitting.method, vars(fitting))
    return with_switches(affine, fitting.normalize, keep_zero_rows, unit_in)


class Session:
    """Making one reads only headers. Several sources are one table, in the order given."""

    runner: Runner
    owner: Scratch | None = None  # of the folder that the sources were loaded into

    def __init__(
        self,
        sources: Sequence[Any],
        side: SideInputs,
        needs: Needs,
        spool: Location,
        fits: bool,
        only_tries: bool = False,
        held_before: Holds | None = None,
    ) -> None:
        """`held_before` is what an earlier run of the same job found its table to hold."""
        self.options, self.given, self.weighting = side.options, side.transform, side.weighting
        self._counts, self._moments = side.counts, dict[str, Moments]()
        self._held_before = held_before
        self.request = side.request(needs)
        self.sources = [
            _opened(each, self.request, self.options.resources, spool / str(n))
            for n, each in enumerate(sources)
        ]
        self.source = first = self.sources[0]
        for source in self.sources:
            if source.dim != first.dim:
                raise InputError(
                    f"{source.name} has {source.dim} dimensions, and {first.name} has {first.dim}",
                    "Give parts of one table.",
                )
        self.output_dim = self.given.output_dim if self.given else first.dim
        if self.given:
            check_dimension(self.given, first.dim)
        elif fits:
            dtype = self.options.writing.dtype
            fitting = with_method(self.options.fitting, dtype, self.holds, first, only_tries)
            self.options = replace(self.options, fitting=fitting)
            _, self.output_dim = resolve(fitting.method, first.dim, fitting.components, fitting.dim)

    @cached_property
    def holds(self) -> Holds:
        return self._held_before or ("words" if self.source.holds_words else "documents")

    @contextmanager
    def planned(
        self,
        monitor: Monitor,
        takes_moments: bool,
        task_bytes: int = 0,
        copies: float = COPIES_OF_A_BLOCK,
    ) -> Iterator[None]:
        """Each of the caller's own tasks holds `copies` of a block, and `task_bytes` beside."""
        workloads = (source.workload(takes_moments) for source in self.sources)
        work = max(workloads, key=lambda work: work.task_bytes(1024))
        added_dim = max(0, self.output_dim - work.dim)
        work = replace(work, task_overhead=work.task_overhead + task_bytes, added_dim=added_dim)
        # Dropping some of a block's rows copies the rest, and so does weighing them.
        weighs = not self.weighting.is_plain
        more = self.request.skip_bad_rows + weighs
        work = replace(work, held_copies=max(copies, work.held_copies) + more)
        with open_runner(work, self.options.resources, monitor) as self.runner:
            yield

    def load(
        self,
        folder: Location | None,
        weighting: Weighting | None,
        statistics: Sequence[Statistic] = (),
    ) -> None:
        """Read every row. `weighting` is that of the moments that will be asked for first."""
        if weighting:
            statistics = [*statistics, WeightedMoments(self.source.dim, weighting)]
        for number, source in enumerate(self.sources):
            if own := folder and folder / f"source-{number}":
                own.make_dir()
            source.load(own, self.runner, statistics)
        if self.given and self.given.lengths and self.source.rows:
            census = self.source.census(self.given.lengths, self.runner)
            self.given = matched(self.given, census, self.source.name, self.runner.monitor)

    def with_counts(self, counts: str | None) -> "Session":
        """The same rows, for trying other methods with these counts, as `tune` would."""
        side = SideInputs(self.options.but(counts=counts, weights=None, lengths=None))
        other = copy(self)
        other.options, other.weighting, other._counts = side.options, side.weighting, side.counts
        vars(other).pop("lengths", None)
        return other

    @cached_property
    def table(self) -> Table:
        return replace(self.source.table, owner=self.owner) if self.owner else self.source.table

    @property
    def model(self) -> ModelKind | None:
        """With --limit, a word that the table lacks may have a row that composing would miss."""
        model = self.source.reading.model if self.source.reading else None
        return None if model and model.composes and self.request.limit else model

    def moments(self, weighting: Weighting) -> Moments:
        if (key := weighting.key) not in self._moments:
            total = None
            for source in self.sources:
                own = source.moments(weighting, self.runner)
                total = own if total is None else merge_pair(total, own)
                weighting = replace(weighting, rows_before=weighting.rows_before + source.rows)
            assert total
            self._moments[key] = total
        return self._moments[key]

    def require_ranks(self, what: str) -> None:
        """Weights or lengths by rank are only as good as the order of the rows."""
        for source in self.sources:
            if why := source.why_not_by_frequency():
                raise UsageError(
                    f"{what} by rank need the most frequent words first, and {source.name} {why}",
                    "Choose a setting without them, or give words' frequencies with --counts FILE. "
                    "--vocab or --word-column supplies words.",
                )
        self.runner.monitor.note(f"{what} go by rank, which assumes most frequent words first")

    @cached_property
    def _has_unit_rows(self) -> bool:
        """A model that averages its rows can hold no such scaling."""
        if self.model and self.model.averages:
            return False
        return has_unit_rows(self.source, next(iter(self._moments.values())))

    def fit(self, weighting: Weighting, fitting: FittingOptions) -> AffineMap:
        """With the defaults that these rows call for, and without any lengths or value type."""
        if weighting.by_rank:
            self.require_ranks("weights")
        moments = self.moments(weighting)
        unit_in = fitting.normalize is None and self._has_unit_rows
        return fit_with(moments, fitting, self.options.reading.keep_zero_rows, unit_in)

    @cached_property
    def lengths(self) -> Lengths:
        """Those of --lengths, whether or not it was given."""
        if not self._counts:
            self.require_ranks("lengths")

        def censuses(lengths: Lengths | None) -> list[Census]:
            return [source.census(lengths, self.runner) for source in self.sources]

        return fit_lengths(self._counts, censuses, self.runner.monitor)

    def with_asked_lengths(self, affine: AffineMap) -> AffineMap:
        return replace(affine, lengths=self.lengths) if self.options.fitting.lengths else affine

    @cached_property
    def affine(self) -> AffineMap:
        """The given transform, or one fitted as the options say."""
        if self.given:
            return self.given
        affine = self.fit(self.weighting, self.options.fitting)
        moments = self.moments(self.weighting)
        # A method that only shrinks its components has no edge for two of them to swap across.
        count = len(affine.components) * bool((affine.shrink == 1).all())
        if (gap := unstable_gap(moments, count)) is not None:
            self.runner.monitor.warn(
                f"eigenvalues {count} and {count + 1} differ by only {gap:.1%}, so a refit on "
                "slightly different rows may remove another direction; choose another -D, or "
                "keep using this transform"
            )
        return self.with_asked_lengths(replace(affine, dtype=self.options.writing.dtype))

    def unweighted_moments(self) -> Moments:
        """Of the rows that are fitted on."""
        return self.moments(replace(self.weighting, by_rank=False, counts=None))

    def described_affine(self) -> AffineMap:
        """With a profile of the rows, for a transform that will be applied to others."""
        affine = self.affine
        if self.given:
            return affine
        return replace(affine, profile=Profile.of(self.unweighted_moments(), affine.components))

    def describe(self) -> dict[str, Any]:
        """The fields that every analysis starts its result with."""
        fitting = self.options.fitting
        count = len(self.affine.components) if self.affine.matrix is None else None
        if not fitting.transform and "components" in METHODS[fitting.method].parameters:
            count, _ = resolve(fitting.method, self.table.dim, fitting.components, fitting.dim)
        return {
            "source": self.source.name,
            "holds": self.holds,
            "words": self.table.rows,
            "dimensions": self.table.dim,
            "method": self.affine.method,
            "components": count,
            "lengths": self.affine.lengths and self.affine.lengths.kind,
            "settings": self.options.changed((*READING, *METHOD, "transform", "dtype")),
            "processed_by": None
            if self.affine.changes_nothing
            else warn_of_processing_again(self.source, self.runner.monitor),
            "warnings": self.runner.monitor.warnings,
        }


@contextmanager
def open_session(
    source: Any,
    options: Options,
    fits: bool = True,
    task_bytes: int = 0,
    more: Sequence[Any] = (),
    only_tries: bool = True,
    needs: Needs | None = None,
) -> Iterator[Session]:
    """A loaded session for work with no destination, in a temporary folder.

    The table's files last as long as the table, which may be longer than the session.
    """
    parent = options.resources.scratch
    scratch = Scratch(Location.parse(parent) if parent else None)
    with ExitStack() as tidying, expected_failures(scratch.folder):
        tidying.enter_context(closing(scratch))
        side, needs = SideInputs(options), needs or Needs()
        session = Session([source, *more], side, needs, scratch.spool, fits, only_tries)
        if session.given:
            refuse_own_result(session.source, session.given)
        for each in session.sources if fits else ():
            each.leave_out_further_words()  # they would be each other's nearest neighbours
        with session.planned(Monitor(), fits, task_bytes):
            stages = any(source.reading for source in session.sources)
            session.owner = scratch if stages else None
            plain = Weighting(skips_zero_rows=options.reading.skips_zero_rows)
            session.load(scratch.folder if stages else None, plain if fits else None)
            yield session
        if stages:
            tidying.pop_all()
