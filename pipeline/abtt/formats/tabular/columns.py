"""Which columns of a table are the word and the vector."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from string import ascii_lowercase
from typing import Literal

from abtt.errors import InputError, quoted
from abtt.formats.tabular.lookalikes import could_be_words, form_of
from abtt.formats.text.numbers import is_fraction
from abtt.table.request import Request

Kind = Literal["text", "integer", "real", "list", "sparse", "unreadable", "other"]

VECTOR = "vector"  # the column that vectors get if they have none to go back into
WORD_NAMES = {"word", "words", "token", "tokens", "term"}
# What pandas, Dask, polars and R call a data frame's row numbers.
_ROW_NUMBERS = re.compile(r"|unnamed: 0(\.\d+)?|__\w+__|level_0|row_nr|\.\.\.1", re.I)
_NOT_A_DIMENSION = re.compile(
    rf"{_ROW_NUMBERS.pattern}|id|idx|index|row|rank|counts?|freq(uency)?|label|tokens|words", re.I
)
# Names never pick the vectors. They only cast doubt on a pick, which then has to be confirmed.
LIKE_VECTORS = re.compile(r"(embed(ding)?|vector|(\b|_)(emb|vec))s?(_?(bytes|blob|b64))?$", re.I)
_LIKE_METADATA = re.compile(
    r"(\b|_)(id|indices|mask|token|label|offset|position|shape|b?box|score|norm|weight|idf|count"
    r"|len(gth)?|size|year|time(stamp)?|prob(ability)?|distance|similarity|price|rating"
    r"|start|end|page|index)s?$",
    re.I,
)
_OWN_ID = re.compile(r"^_?(id|uuid|guid|pk)$", re.I)
_ID = re.compile(r"(^|[\W_]|doc)(id|uuid|guid|pk|key|sku)$|(?-i:[a-z]I[dD])$", re.I)
_TOKEN_ID = re.compile(r"^(word|token|term|vocab|piece)[\W_]?id$", re.I)
_LIKE_DOCUMENTS = re.compile(
    r"text|content|body|passage|chunk|doc|sentence|title|name|descr|caption|query|ur[li]|path", re.I
)
_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_FEW_COLUMNS = 8  # of loose floats, as any table may have beside its vectors


@dataclass(frozen=True)
class Columns:
    word: int | None
    vector: list[int]  # one list column, or a column for each dimension
    is_list: bool


def _is_written_as(cell: bytes, number: int) -> bool:
    """Such as 2.0 or 2.00E+00, once a spreadsheet has formatted a label with its column."""
    return is_fraction(cell) and float(cell) == number


def numbers_its_columns(first: bytes, numbers: list[bytes], above_fractions: bool) -> bool:
    """Whether a first row is the header that pandas writes for unnamed columns: 0, 1, 2, ...

    A table that was sliced or joined starts elsewhere, skips some, or starts again.
    """
    has_label = first.decode(errors="replace").lower() in ("", *WORD_NAMES)
    if has_label and len(numbers) > 2 and all(map(_is_written_as, numbers, count())):
        return True
    if not all(cell.isdigit() and len(cell) < 10 for cell in numbers):
        return False
    values = list(map(int, numbers))
    rises = sum(right == left + 1 for left, right in pairwise(values))
    is_long_run = len(values) >= 6 and 3 * rises >= 2 * len(values)
    starts = (0, 1) if len(values) > 1 else (0,)
    is_complete = any(sorted(values) == [*range(n, n + len(values))] for n in starts)
    if above_fractions:
        varied = 1 < len(values) == len(set(values)) or 2 * rises > len(values)
        return is_long_run or is_complete or (has_label and varied)
    # Among rows of integers, it takes more to tell it from a row.
    return (has_label and is_complete) or (is_long_run and (has_label or values[0] == 0))


def could_be_ids(cells: list[bytes]) -> bool:
    """In front of other whole numbers, repeated or negative ones are a dimension too."""
    return all(map(bytes.isdigit, cells)) and len(set(cells)) == len(cells)


def ids_warning(source: object) -> str:
    return (
        f"{source} holds only whole numbers, and the first of each row is taken for its word; "
        "with --vocab FILE it is a dimension"
    )


@dataclass(frozen=True)
class Candidates:
    """A table's columns, as far as choosing among them needs."""

    source: object
    names: list[str]
    kinds: list[Kind]
    cells: Callable[[int], list[bytes]]  # a column's first, if it is stored as text or bytes
    keys: Callable[[int], list[bytes]]  # the same, also of whole numbers and UUIDs
    inner_lists: dict[str, list[str]] = field(default_factory=dict)  # of each struct

    def listed(self, among: list[int], most: int = 8) -> str:
        return ", ".join(quoted(self.names[i]) for i in among[:most]) + ", …" * (len(among) > most)

    def of_kind(self, among: list[int], *kinds: Kind) -> list[int]:
        return [i for i in among if self.kinds[i] in kinds]

    def named(self, among: list[int], pattern: re.Pattern[str]) -> list[int]:
        return [i for i in among if pattern.search(self.names[i])]


def with_unfilled_vectors(
    table: Candidates, request: Request, is_empty: Callable[[int], bool]
) -> Candidates:
    """Where no row has a vector yet, only a name can show which columns are meant for them."""
    if not request.known_dim:
        return table
    every = list(range(len(table.names)))
    if request.vector_column:
        named = [i for i in every if table.names[i] == request.vector_column]
    else:
        named = [] if "list" in table.kinds else table.named(every, LIKE_VECTORS)
    unfilled: dict[int, Kind] = dict.fromkeys(filter(is_empty, named), "list")
    numbered = table.named(table.of_kind(every, "other"), re.compile(r"\d$"))
    if not unfilled and len(numbered) >= request.known_dim and "list" not in table.kinds:
        unfilled = dict.fromkeys(filter(is_empty, numbered), "real")
    return replace(table, kinds=[unfilled.get(i, kind) for i, kind in enumerate(table.kinds)])


def choose_columns(table: Candidates, request: Request) -> Columns:
    source, names = table.source, table.names
    every = list(range(len(names)))
    if request.word_column is None:
        word = _named_word(table, request.needs_words)
    elif request.word_column in names:
        word = names.index(request.word_column)
    else:
        raise InputError(
            f"{source} has no column {quoted(request.word_column)}",
            f"Its columns are {table.listed(every)}.",
        )

    among = [i for i in every if i != word]
    if request.vector_column is not None:
        vector = _wanted_vector(table, among, request.vector_column)
    else:
        vector, is_loose = _guessed_vector(table, among)
        _refuse_doubtful(table, vector, among, is_loose)
    spare = sorted(set(among) - set(vector))
    if not (request.needs_words or request.wants_words):
        word = None
    elif word is None:
        with nullcontext() if request.needs_words else suppress(InputError):
            word = _guessed_word(table, spare, request)
    return Columns(word, vector, table.kinds[vector[0]] == "list")


def _which_words(table: Candidates, among: list[int]) -> InputError:
    return InputError(
        f"{table.source} has several columns that could hold the words",
        f"Name one with --word-column: {table.listed(among, 20)}.",
    )


def _named_word(table: Candidates, needs_words: bool) -> int | None:
    """Numbers under `tokens` are lengths. Under `token` they may be ids, or the words."""
    kinds = table.kinds
    named = [
        i
        for i, name in enumerate(name.strip().lower() for name in table.names)
        if name in WORD_NAMES
        and kinds[i] not in ("list", "sparse", "unreadable")
        and (kinds[i] == "text" or not name.endswith("s"))
    ]
    if len(named) != 1:
        return None
    texts = [i for i, kind in enumerate(kinds) if kind == "text"]
    if needs_words and texts and named[0] not in texts:
        raise _which_words(table, named + texts)
    return named[0]


def _distinct_ids(table: Candidates, spare: list[int]) -> list[int]:
    """Counts and lengths may be distinct too, so a name, a form or the first place must tell."""
    first = [i for i in table.of_kind(spare, "integer") if i == 0]
    first = [i for i in first if not _ROW_NUMBERS.fullmatch(table.names[i])]
    first = [i for i in first if not _LIKE_METADATA.search(table.names[i])]
    keys = {
        i: table.keys(i)
        for i in {*first, *table.named(spare, _ID), *table.of_kind(spare, "text", "other")}
    }
    usable = [
        i
        for i, own in sorted(keys.items())
        if 0 < len(own) == len(set(own)) and could_be_words(own)
    ]
    uuids = [i for i in usable if all(map(_UUID.fullmatch, keys[i]))]
    named = table.named(usable, _OWN_ID) or table.named(usable, _ID)
    return named or uuids or [i for i in first if i in usable]


def _holds_tokens(table: Candidates, column: int, ids: list[int]) -> bool:
    """Whether a text column holds a vocabulary, which the ids beside it only number."""
    cells = table.cells(column)
    if table.of_kind(ids, "integer") != ids or 2 * len(set(cells)) <= len(cells):
        return False
    if table.named(ids, _TOKEN_ID):
        return True
    single = [cell for cell in cells if len(cell.split()) <= 1 and not cell[-1:].isdigit()]
    return 2 * len(single) > len(cells) and not _LIKE_DOCUMENTS.search(table.names[column])


def _guessed_word(table: Candidates, spare: list[int], request: Request) -> int | None:
    """Rows are found by their ids, but people know them by their text."""
    has_vocabulary = bool(request.vocab)
    declared = [i for i in spare if table.names[i] == request.primary_key]
    distinct = [] if has_vocabulary else declared or _distinct_ids(table, spare)
    spare = [i for i in table.of_kind(spare, "text", "integer") if could_be_words(table.cells(i))]
    texts = [i for i in table.of_kind(spare, "text") if not LIKE_VECTORS.search(table.names[i])]
    integers = table.of_kind(spare, "integer")
    ids = [i for i in integers if not _ROW_NUMBERS.fullmatch(table.names[i])] or integers
    candidates = texts or ([] if has_vocabulary else ids)
    if distinct:
        others = [i for i in texts if i not in distinct]
        is_wanted = len(others) == 1 and (
            (request.wants_words and not request.wants_ids)
            or (not declared and _holds_tokens(table, others[0], distinct))
        )
        candidates = others if is_wanted else distinct
    if len(candidates) > 1:
        raise _which_words(table, list(dict.fromkeys(candidates + texts + integers)))
    return candidates[0] if candidates else None


def _in_order(table: Candidates, columns: list[int]) -> list[int]:
    """Tools that sort columns by name put d10 before d2. Joined tables repeat their names."""
    distinct = {table.names[i].encode() for i in columns}
    if len(distinct) < len(columns) or any(map(is_fraction, distinct)):
        return columns
    return sorted(columns, key=lambda i: list(map(int, re.findall("[0-9]{1,9}", table.names[i]))))


def _refuse_unread(table: Candidates, among: list[int], more: str = "") -> None:
    """If one of these columns seems to hold vectors, in a form that we cannot read."""
    for i in among:
        kind = table.kinds[i]
        if kind == "unreadable" and (inner := table.inner_lists.get(table.names[i])):
            raise InputError(
                f"{table.source} may hold its vectors inside {table.listed([i])}",
                f"If so, pass --vector-column {' or '.join(map(quoted, inner[:8]))}.",
            )
        form = {"sparse": "sparse vectors", "unreadable": "nested values"}.get(kind)
        form = form or (form_of(table.cells(i)) if kind in ("text", "integer") else None)
        if form or (kind in ("text", "other") and LIKE_VECTORS.search(table.names[i])):
            raise InputError(
                f"{table.source} may hold its vectors in {table.listed([i])}, in a form that is "
                f"not read{f' ({form})' if form else ''}",
                f"Save them as one flat list of numbers a row.{more}",
            )


def _are_lettered(names: list[str]) -> bool:
    """As a, b, c or x, y, z are: letters that follow one another stand for numbers."""
    letters = "".join(sorted(name.lower() for name in names))
    return len(letters) == len(names) and letters in ascii_lowercase


def _refuse_doubtful(
    table: Candidates, picked: list[int], among: list[int], is_loose: bool
) -> None:
    """The only columns that we can read as vectors need not be the table's vectors."""
    names, others = table.names, sorted(set(among) - set(picked))
    stems = [re.sub(r"[ _.-]?(?<!\d)\d+$", "", names[i]) for i in picked]
    is_named, is_list = bool(LIKE_VECTORS.search(stems[0])), table.kinds[picked[0]] == "list"
    flag = quoted(names[picked[0]]) if len(picked) == 1 else "with their names, as in A,B,C"
    confirm = "If they are, pass --vector-column " + (
        f"{flag}." if is_list or is_loose else "with the start of their numbered names."
    )
    if is_loose or not (is_named or is_list or table.of_kind(picked, "real")):
        rivals = among
    else:  # a dense vector often has a sparse one beside it
        rivals = [i for i in table.named(others, LIKE_VECTORS) if table.kinds[i] != "sparse"]
        rivals += [] if is_named else table.of_kind(others, "unreadable")
    _refuse_unread(table, [i for i in picked if i in rivals])  # naming these would not help
    _refuse_unread(table, rivals, f" Or are the vectors {table.listed(picked)}? {confirm}")
    loose = [i for i in table.of_kind(others, "real") if not _LIKE_METADATA.search(names[i])]
    if len(picked) == 1 and not is_list:
        reason = "each would be only one number"
    elif not is_named and len(loose) > max(len(picked), _FEW_COLUMNS):
        reason = f"it has {len(loose):,} other columns of floats"
    elif 2 * sum(bool(_LIKE_METADATA.search(stem)) for stem in stems) >= len(picked):
        reason = "vectors are rarely named so"
    elif is_loose and not _are_lettered([names[i] for i in picked]):
        reason = "they are not numbered, so some may be other data, such as a price"
    else:
        return
    raise InputError(
        f"it is unclear whether the vectors of {table.source} are {table.listed(picked)}: {reason}",
        confirm,
    )


def _no_vector(table: Candidates, problem: str, choices: list[int]) -> InputError:
    return InputError(
        f"{table.source} {problem}",
        "--vector-column takes a list column, the common start of numbered columns, or names "
        f"with commas between them. There are {table.listed(choices)}.",
    )


def _wanted_vector(table: Candidates, among: list[int], wanted: str) -> list[int]:
    names, lists = table.names, table.of_kind(among, "list")
    if found := [i for i in lists if names[i] == wanted][:1]:
        return found
    if found := table.named(among, re.compile(rf"^{re.escape(wanted)}[ _.-]?\d+$")):
        return _in_order(table, found)
    _refuse_unread(table, [i for i in among if names[i] == wanted])
    numeric = {names[i]: i for i in table.of_kind(among, "integer", "real")}
    if numeric.keys() >= set(each := wanted.split(",")):
        return [numeric[name] for name in dict.fromkeys(each)]
    problem = f"has no list column {quoted(wanted)}, and no numbered columns of that name"
    raise _no_vector(table, problem, lists or among)


def _guessed_vector(table: Candidates, among: list[int]) -> tuple[list[int], bool]:
    """The columns, and whether they are loose: neither a list nor a numbered series."""
    names, lists = table.names, table.of_kind(among, "list")
    dimensions = [i for i in among if not _NOT_A_DIMENSION.fullmatch(names[i])]
    families = defaultdict(list)
    for i in table.named(dimensions, re.compile(r"\d")):
        families[re.sub(r"\d+", "", names[i])].append(i)
    # A numbered column belongs with its siblings even if it is empty or holds text: the rows
    # then say what is wrong with it, where leaving it out would lose a dimension in silence.
    series = [each for each in families.values() if len(table.of_kind(each, "integer", "real")) > 1]
    if len(lists) + len(series) > 1:
        problem = "has several sets of columns that could be the vectors"
        raise _no_vector(table, problem, lists + [each[0] for each in series])
    if lists or series:
        return lists or _in_order(table, series[0]), False
    if numeric := table.of_kind(dimensions, "integer", "real"):
        counters = table.named(table.of_kind(numeric, "integer"), _LIKE_METADATA)
        return _in_order(table, sorted(set(numeric) - set(counters)) or numeric), True
    _refuse_unread(table, among)
    raise _no_vector(table, "has no column of numbers or of lists of numbers", among)
