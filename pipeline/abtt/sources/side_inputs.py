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
        return self._given.but(dtype=own) if own else self._given

    @cached_property
    def transform(self) -> AffineMap | None:
        options = self._given
        if not (given := options.fitting.transform):
            return None
        if isinstance(given, str):
            given = load_map(transform_file(Location.parse(given)))
        if options.committing.incremental and isinstance(given.lengths, RankLengths):
            raise ranks_would_change()
        keeps = given.keep_zero_rows or bool(options.reading.keep_zero_rows)
        return replace(given, keep_zero_rows=keeps, dtype=options.writing.dtype or given.dtype)

    @cached_property
    def counts(self) -> Counts | None:
        path = self.options.fitting.counts
        return read_counts(Location.parse(path)) if path else None

    @property
    def weighting(self) -> Weighting:
        reading, fitting = self.options.reading, self.options.fitting
        counts = self.counts if fitting.counts_weight_the_fit else None
        by_rank = fitting.ranks_weight_the_fit
        return Weighting(by_rank, counts, reading.skips_zero_rows, fitting.fit_rows)

    def request(self, needs: Needs) -> Request:
        """For the reader: what the work needs, and what the user says of the source."""
        reading, fitting = self.options.reading, self.options.fitting
        gives_lengths = fitting.lengths or (self.transform and self.transform.lengths)
        uses_words = gives_lengths or fitting.counts or reading.word_column or reading.vocab
        needs = replace(
            needs,
            needs_words=needs.needs_words or bool(uses_words),
            wants_words=needs.wants_words or fitting.ranks_weight_the_fit,
        )
        return Request(
            **vars(needs),
            format=reading.from_format,
            table=reading.table,
            member=reading.member,
            tensor=reading.tensor,
            vocab=reading.vocab,
            word_column=reading.word_column,
            vector_column=reading.vector_column,
            limit=reading.limit,
            skip_bad_rows=reading.skip_bad_rows,
            skips_zero_rows=reading.skips_zero_rows,
            allows_missing_chunks=bool(reading.keep_zero_rows),
            side_files=tuple(self.options.side_files),
            known_dim=self.transform.dim if self.transform and needs.keeps_columns else None,
        )

    @property
    def key(self) -> list[str | None]:
        """Names what was read, which may not be what their fingerprints saw a moment before."""
        transform = transform_id(self.transform) if self.transform else None
        return [transform, Weighting(counts=self.counts).key]
