"""Sources whose rows can be fetched by number, with their words kept elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from abtt.formats.side.vocabulary import Vocabulary, refuse_stacked_ids
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes
from abtt.table.reading import SAMPLE_ROWS, ParsedBlock, Reading, Reread, Split
from abtt.table.word_arrays import Words


@dataclass(frozen=True, eq=False)
class _Rows(Split):
    fetch: Reread
    start: int
    words: Words
    block_rows: int
    cheap: bool

    def parse(self) -> Iterator[ParsedBlock]:
        for done in range(0, len(self.words), self.block_rows):
            words, address = self.words[done : done + self.block_rows], (self.start + done,)
            block = Block(words, self.fetch(address, words))
            yield ParsedBlock.of(block, address if self.cheap else None)


def matrix_reading(
    name: str,
    format_name: str,
    shape: tuple[int, int],
    fetch: Reread,
    vocabulary: Vocabulary,
    file: Location,
    cheap: bool = True,
) -> Reading:
    """`cheap` says that fetching rows again beats keeping a copy of them."""
    rows, dim = shape
    vocabulary = vocabulary.fitted_to(name, rows)
    if vocabulary.size is None:
        unnamed = word_arrays.from_list([b""] * min(rows, SAMPLE_ROWS))
        refuse_stacked_ids(name, fetch((0,), unnamed))

    def splits(sizes: BlockSizes) -> Iterator[Split]:
        supply, step = vocabulary.tokens(), sizes.split_rows
        for start in range(0, rows, step):
            words = word_arrays.from_list(list(islice(supply, min(step, rows - start))))
            yield _Rows(fetch, start, words, sizes.block_rows, cheap)

    return Reading(
        name,
        format_name,
        dim,
        splits,
        "shared",
        estimated_rows=rows,
        declared_rows=rows,
        reread=fetch if cheap else None,
        files=(file,),
        warnings=vocabulary.warnings,
        holds_words=vocabulary.holds_words,
    )
