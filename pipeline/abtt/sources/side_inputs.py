"""The transform and the counts that a job is given, each read once."""

from dataclasses import replace
from functools import cached_property

from abtt.engine.weights import Weighting
from abtt.formats.side.counts import read_counts
from abtt.maths.affine import AffineMap
from abtt.maths.lengths import RankLengths
from abtt.options import Options, ranks_would_change
from abtt.sources.results import transform_file
from abtt.storage.location import Location
from abtt.store.npz import load_map, transform_id
from abtt.table.counts import Counts
from abtt.table.request import Needs, Request


class SideInputs:
    def __init__(self, options: Options) -> None:
        self._given = options

    @cached_property
    def options(self) -> Options:
        """With the transform's value type, unless they name one."""
        own = self.transform and self.transform.dtype
        return replace(self._given, dtype=own) if own else self._given

    @cached_property
    def transform(self) -> AffineMap | None:
        options = self._given
        if not (given := options.transform):
            return None
        if isinstance(given, str):
            given = load_map(transform_file(Location.parse(given)))
        if options.incremental and isinstance(given.lengths, RankLengths):
            raise ranks_would_change()
        keeps = given.keep_zero_rows or bool(options.keep_zero_rows)
        return replace(given, keep_zero_rows=keeps, dtype=options.dtype or given.dtype)

    @cached_property
    def counts(self) -> Counts | None:
        path = self.options.counts
        return read_counts(Location.parse(path)) if path else None

    @property
    def weighting(self) -> Weighting:
        options = self.options
        counts = self.counts if options.counts_weight_the_fit else None
        by_rank = options.ranks_weight_the_fit
        return Weighting(by_rank, counts, options.skips_zero_rows, options.fit_rows)

    def request(self, needs: Needs) -> Request:
        """For the reader: what the work needs, and what the user says of the source."""
        options = self.options
        gives_lengths = options.lengths or (self.transform and self.transform.lengths)
        uses_words = gives_lengths or options.counts or options.word_column or options.vocab
        needs = replace(
            needs,
            needs_words=needs.needs_words or bool(uses_words),
            wants_words=needs.wants_words or options.ranks_weight_the_fit,
        )
        return Request(
            **vars(needs),
            format=options.from_format,
            member=options.member,
            tensor=options.tensor,
            vocab=options.vocab,
            word_column=options.word_column,
            vector_column=options.vector_column,
            limit=options.limit,
            skip_bad_rows=options.skip_bad_rows,
            skips_zero_rows=options.skips_zero_rows,
            allows_missing_chunks=bool(options.keep_zero_rows),
            side_files=tuple(options.side_files),
        )

    @property
    def key(self) -> list[str | None]:
        """Names what was read, which may not be what their fingerprints saw a moment before."""
        transform = transform_id(self.transform) if self.transform else None
        return [transform, Weighting(counts=self.counts).key]
