"""All that a reader is told. Nothing here says where the rows go, or why they are read."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Needs:
    """What the work that follows asks of the rows. By default, each has a word and a vector."""

    needs_words: bool = True  # a table with named columns must have one of words
    wants_words: bool = False  # words that are not needed are read where they are clear
    wants_ids: bool = False  # ids are the keys, even where a text stands beside them
    allows_non_finite: bool = False  # rows with NaN or infinity are kept, to be named
    allows_nulls: bool = False  # a row may have no vector
    keeps_digits: bool = False  # float64 values must not be rounded as they are read
    keeps_columns: bool = False  # blocks carry the other columns too
    keeps_files: bool = False  # such a block has the rows of only one file, and names it
    keeps_vectors: bool = False  # the original vectors are among the kept columns
    keeps_vector_text: bool = False  # those stay as they were spelled, if they were text
    keeps_lines: bool = False  # of JSON Lines, they carry each line as written, not typed columns
    empty_is_null: bool = False  # in a kept column of text, an empty cell without quotes is a null


VECTORS_ONLY = Needs(needs_words=False, allows_nulls=True)
WHOLE_ROWS = replace(VECTORS_ONLY, keeps_columns=True)


@dataclass(frozen=True)
class Request(Needs):
    """Those needs, and where in the source the user says that the table is."""

    format: str | None = None
    table: str | None = None  # of a database
    member: str | None = None  # of an archive
    tensor: str | None = None
    vocab: str | None = None  # the path of the rows' words
    word_column: str | None = None
    vector_column: str | None = None
    primary_key: str | None = None  # the column of keys, unless one is named for words
    limit: int | None = None
    skip_bad_rows: bool = False
    skips_zero_rows: bool = True  # they count in no statistic
    allows_missing_chunks: bool = False  # they are read as zero rows
    side_files: tuple[str, ...] = ()  # they may lie among the source's files, and are none of them
    known_dim: int | None = None  # a saved transform's; if given, a table may hold no vector yet

    def without_columns(self) -> "Request":
        """For a table that turns out to have nothing to keep but its words and vectors."""
        return replace(
            self, keeps_columns=False, needs_words=True, allows_nulls=False, known_dim=None
        )
