"""Load and fit: the steps of every job and every analysis that read the rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from abtt.engine.lengths import Census, fit_lengths, matched
from abtt.engine.moments import WeightedMoments, merge_pair
from abtt.engine.monitor import Monitor
from abtt.engine.plan import Room
from abtt.engine.runner import Runner
from abtt.engine.statistics import Statistic
from abtt.engine.weights import Weighting
from abtt.errors import UsageError
from abtt.formats.models.kind import ModelKind
from abtt.jobs.cautions import refuse_own_result, warn_of_processing_again
from abtt.jobs.defaults import Holds, has_unit_rows, with_switches
from abtt.jobs.opening import Opened, open_sources, planned
from abtt.maths.affine import AffineMap
from abtt.maths.drift import Profile, unstable_gap
from abtt.maths.lengths import Lengths
from abtt.maths.maps import fit_map
from abtt.maths.methods import METHODS, resolve
from abtt.maths.moments import Moments
from abtt.maths.signature import Signature
from abtt.options import METHOD, READING, RESOURCES, Options
from abtt.options.records import FittingOptions
from abtt.publish.workspace import Scratch
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import Loaded, Source
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.table.counts import Counts
from abtt.table.request import Needs
from abtt.table.table import Table

OPENING = (*READING, *RESOURCES, "scratch")
ANALYSIS = (*OPENING, *METHOD, "transform", "dtype")


def fit_with(
    moments: Moments, fitting: FittingOptions, keep_zero_rows: bool | None, unit_in: bool = False
) -> AffineMap:
    affine = fit_map(moments, fitting.method, vars(fitting))
    return with_switches(affine, fitting.normalize, keep_zero_rows, unit_in)


@dataclass(frozen=True, eq=False)
class Session:
    """Loaded sources, and the fits that can be made of them."""

    opened: Opened
    runner: Runner
    loaded: list[Loaded]
    table: Table  # of the first source
    given: AffineMap | None
    options: Options
    weighting: Weighting
    counts: Counts | None
    _moments: dict[str, Moments] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        return self.opened.source

    @property
    def holds(self) -> Holds:
        return self.opened.holds

    def with_options(self, **settings: Any) -> "Session":
        """The same rows, for trying other settings. Weights and lengths do not carry over."""
        side = SideInputs(self.options.but(**{"weights": None, "lengths": None} | settings))
        return replace(self, options=side.options, weighting=side.weighting, counts=side.counts)

    @property
    def model(self) -> ModelKind | None:
        """With --limit, a word that the table lacks may have a row that composing would miss."""
        model = self.source.reading.model if self.source.reading else None
        return None if model and model.composes and self.opened.request.limit else model

    def moments(self, weighting: Weighting) -> Moments:
        if (key := weighting.key) not in self._moments:
            total = None
            for loaded in self.loaded:
                own = loaded.moments(weighting)
                total = own if total is None else merge_pair(total, own)
                weighting = replace(weighting, rows_before=weighting.rows_before + loaded.rows)
            assert total
            self._moments[key] = total
        return self._moments[key]

    def require_ranks(self, what: str) -> None:
        """Weights or lengths by rank are only as good as the order of the rows."""
        for loaded in self.loaded:
            if why := loaded.why_not_by_frequency():
                name = loaded.source.name
                raise UsageError(
                    f"{what} by rank need the most frequent words first, and {name} {why}",
                    "Choose a setting without them, or give words' frequencies with --counts FILE. "
                    "--vocab or --word-column supplies words.",
                )
        self.runner.monitor.note(f"{what} go by rank, which assumes most frequent words first")

    @cached_property
    def _has_unit_rows(self) -> bool:
        """A model that averages its rows can hold no such scaling."""
        if self.model and self.model.averages:
            return False
        return has_unit_rows(self.loaded[0], next(iter(self._moments.values())))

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
        if not self.counts:
            self.require_ranks("lengths")

        def censuses(lengths: Lengths | None) -> list[Census]:
            return [loaded.census(lengths) for loaded in self.loaded]

        return fit_lengths(self.counts, censuses, self.runner.monitor)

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

    @cached_property
    def signature(self) -> Signature | None:
        """Of the model that gave these rows."""
        signature = Signature.of(self.unweighted_moments())
        if not signature:
            return None
        first = next(each for each in self.loaded if each.rows)
        return signature.allowing_zeros_of(first.some_rows()[:1024])

    def described(self, affine: AffineMap) -> AffineMap:
        """With the rows' profile and signature, for a transform that will be applied to others."""
        profile = Profile.of(self.unweighted_moments(), affine.components)
        return replace(affine, profile=profile, signature=self.signature)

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


def load(
    opened: Opened,
    runner: Runner,
    folder: Location | None,
    weighting: Weighting | None,
    statistics: Sequence[Statistic] = (),
    owner: Scratch | None = None,
) -> Session:
    """`weighting` is that of the moments that will be asked for first. `owner` holds `folder`."""
    if weighting:
        statistics = [*statistics, WeightedMoments(opened.source.dim, weighting)]
    loaded = []
    for number, source in enumerate(opened.sources):
        if own := folder and folder / f"source-{number}":
            own.make_dir()
        loaded.append(source.load(own, runner, statistics))
    first, side = loaded[0], opened.side
    given = side.transform
    if given and given.lengths and first.rows:
        given = matched(given, first.census(given.lengths), first.source.name, runner.monitor)
    table = replace(first.table, owner=owner) if owner else first.table
    return Session(
        opened, runner, loaded, table, given, opened.options, side.weighting, side.counts
    )


@contextmanager
def open_session(
    source: Any,
    options: Options,
    fits: bool = True,
    more: Sequence[Any] = (),
    only_tries: bool = True,
    needs: Needs | None = None,
    statistics: Callable[[Source], Sequence[Statistic]] = lambda source: (),
    room: Callable[[Opened], Room] = lambda opened: Room(),
) -> Iterator[Session]:
    """A loaded session for work with no destination, in a temporary folder.

    The table's files last as long as the table, which may be longer than the session.
    """
    parent = options.resources.scratch
    scratch = Scratch(Location.parse(parent) if parent else None)
    with ExitStack() as tidying, expected_failures(scratch.folder):
        tidying.enter_context(closing(scratch))
        side, needs = SideInputs(options), needs or Needs()
        opened = open_sources([source, *more], side, needs, scratch.spool, fits, only_tries)
        if side.transform:
            refuse_own_result(opened.source, side.transform)
        if fits:  # further words would be each other's nearest neighbours
            sources = [each.without_further_words() for each in opened.sources]
            opened = replace(opened, sources=sources)
        stages = any(each.reading for each in opened.sources)
        folder, owner = (scratch.folder, scratch) if stages else (None, None)
        plain = Weighting(skips_zero_rows=options.reading.skips_zero_rows) if fits else None
        with planned(opened, Monitor(), fits, room=room(opened)) as runner:
            yield load(opened, runner, folder, plain, statistics(opened.source), owner)
        if stages:
            tidying.pop_all()
