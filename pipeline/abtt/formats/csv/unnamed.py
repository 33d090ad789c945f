"""What is made of CSV columns that have no proper names."""

from abtt.errors import InputError, quoted
from abtt.formats.csv.dialect import (
    NUMERIC,
    Dialect,
)
from abtt.formats.tabular.columns import (
    WORD_NAMES,
    Columns,
    could_be_ids,
    ids_warning,
)
from abtt.formats.text.numbers import starts_with_ids
from abtt.storage.origin import Origin
from abtt.table.request import Request


def names_by_place(dialect: Dialect, has_vocabulary: bool) -> list[str]:
    """Names for a file with no header, such that the run of numbers reads as one series."""
    kinds = dialect.kinds
    last = max(i for i, kind in enumerate(kinds) if kind in NUMERIC)
    texts = [i for i, kind in enumerate(kinds[:last]) if kind == "text"]
    ids = kinds[0] == "integer" and "text" not in kinds and last > 0
    if ids and not {"real", "list", "sparse"} & set(kinds):
        ids = not has_vocabulary and could_be_ids([row[0] for row in dialect.rows])
    first = texts[0] + 1 if texts else int(ids)
    while kinds[first] == "text":
        first += 1
    inside = range(first, last + 1) if not {"list", "sparse"} & set(kinds) else ()
    names = [f"column {i + 1}" if i in inside else _letters(i) for i in range(len(kinds))]
    return ["id", *names[1:]] if ids else names


def _letters(column: int) -> str:
    """A spreadsheet's name for a column."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _refuse_doubtful(origin: Origin, dialect: Dialect, columns: Columns, has_ids: bool) -> None:
    """Columns that only a header would have told apart."""
    cells = {i: dialect.cells(i) for i in columns.vector if dialect.kinds[i] == "integer"}
    whole = [i for i in cells if any(cell.strip(b" +-0") for cell in cells[i])]
    if whole and len(dialect.rows) > 9 and any(dialect.kinds[i] == "real" for i in columns.vector):
        raise InputError(
            f"column {whole[0] + 1} of {origin} holds whole numbers, unlike the other dimensions",
            "If it is a count, label or id, add a header that names it so. "
            "If it is a dimension, pass --vector-column column.",
        )
    if has_ids and not starts_with_ids(dialect.rows):
        raise InputError(
            f"{origin} holds only whole numbers, and it is unclear whether the first of each "
            "row is its id",
            "If it is, pass --word-column id. If it is a dimension, give the words with --vocab.",
        )


def guesses(origin: Origin, dialect: Dialect, columns: Columns, request: Request) -> list[str]:
    """What was made of a first row or column that has no proper name."""
    if dialect.names is None:
        is_guess = 0 not in columns.vector and request.word_column is None
        has_ids = is_guess and set(dialect.kinds) == {"integer"}
        if request.vector_column is None:
            _refuse_doubtful(origin, dialect, columns, has_ids)
        return [ids_warning(origin)] * has_ids
    first = columns.word or 0
    if first not in columns.vector and dialect.names[columns.vector[0]].isdigit():
        name = dialect.names[first]
        if name.lower() not in ("", *WORD_NAMES):
            return [f"the row of {origin} that has {quoted(name)} is taken for its header"]
    return []


def is_filler(dialect: Dialect, column: int) -> bool:
    """An unnamed column that only numbers the rows, or is empty since lines end in a separator."""
    if dialect.names and dialect.names[column] not in ("", "Unnamed: 0"):
        return False
    cells = [row[column].strip() for row in dialect.rows]
    runs = ([b"%d" % (start + n) for n in range(len(cells))] for start in (0, 1))
    return not any(cells) or cells in runs


def is_bare(dialect: Dialect, request: Request) -> bool:
    """Whether it has only words and their numbers, and no names of columns that could be kept."""
    names, kinds = dialect.names, dialect.kinds
    has_names = names and len(set(names)) == len(names)
    is_bare = kinds[0] != "list" and set(kinds[1:]) <= {"integer", "real"}
    is_named = request.keeps_vectors or request.vector_column
    return is_bare and not (has_names or is_named)
