"""Which columns of a Parquet or CSV table are the word and the vector."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Literal

from abtt.errors import InputError, quoted
from abtt.formats.text.numbers import is_fraction
from abtt.options import Options

Kind = Literal["text", "integer", "real", "list", "unreadable", "other"]

WORD_NAMES = {"word", "words", "token", "tokens", "term"}
_NOT_A_DIMENSION = re.compile(
    r"|id|idx|index|row|rank|counts?|freq(uency)?|label|tokens|words|unnamed: 0"
    r"|__index_level_\d+__",
    re.I,
)
# Names never pick the vectors. They only cast doubt on a pick, which then has to be confirmed.
_LIKE_VECTORS = re.compile(r"(embed(ding)?|vector|(\b|_)(emb|vec))s?(_?(bytes|blob|b64))?$", re.I)
_LIKE_METADATA = re.compile(
    r"(\b|_)(id|indices|mask|token|label|offset|position|shape|b?box|score|norm|weight|idf|count"
    r"|len(gth)?|size|year|time(stamp)?|prob(ability)?|distance|similarity|price|rating)s?$",
    re.I,
)
_FEW_COLUMNS = 8  # of loose floats, as any table may have beside its vectors


@dataclass(frozen=True)
class Columns:
    word: int | None
    vector: list[int]  # one list column, or a column for each dimension
    is_list: bool
    warnings: tuple[str, ...]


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


def _listed(names: list[str], among: list[int], most: int = 8) -> str:
    return ", ".join(quoted(names[i]) for i in among[:most]) + ", …" * (len(among) > most)


def choose_columns(
    source: object, names: list[str], kinds: list[Kind], options: Options, needs_words: bool = True
) -> Columns:
    every = list(range(len(names)))
    word = None
    if options.word_column is not None:
        if options.word_column not in names:
            raise InputError(
                f"{source} has no column {quoted(options.word_column)}",
                f"Its columns are {_listed(names, every)}.",
            )
        word = names.index(options.word_column)
    else:
        word = _named_word(source, names, kinds, needs_words)

    among = [i for i in every if i != word]
    vector = _vector_columns(source, names, kinds, among, options)
    if options.vector_column is None:
        _refuse_doubtful(source, names, kinds, vector, sorted(set(among) - set(vector)))
    # Tools that sort columns by name put d10 before d2. Joined tables repeat their names.
    distinct = {names[i].encode() for i in vector}
    if len(distinct) == len(vector) and not any(map(is_fraction, distinct)):
        vector.sort(key=lambda i: [int(digits) for digits in re.findall(r"[0-9]{1,9}", names[i])])
    spare = sorted(set(every) - {word} - set(vector))
    if not needs_words:
        word = None
    elif word is None:
        texts = [i for i in spare if kinds[i] == "text" and not _LIKE_VECTORS.search(names[i])]
        integers = [i for i in spare if kinds[i] == "integer"]
        candidates = texts or ([] if options.vocab else integers)
        if len(candidates) > 1:
            raise _which_words(source, names, texts + integers)
        word = candidates[0] if candidates else None

    is_list = kinds[vector[0]] == "list"
    unused = [i for i in spare if i != word and kinds[i] in ("integer", "real") and names[i]]
    notes: tuple[str, ...] = ()
    if unused and not is_list and options.vector_column is None:
        notes = (
            f"these columns of {source} are left out of the vectors: {_listed(names, unused)}",
        )
    return Columns(word, vector, is_list, notes)


def _which_words(source: object, names: list[str], candidates: list[int]) -> InputError:
    return InputError(
        f"{source} has several columns that could hold the words",
        f"Name one with --word-column: {_listed(names, candidates, 20)}.",
    )


def _named_word(
    source: object, names: list[str], kinds: list[Kind], needs_words: bool
) -> int | None:
    """Numbers under `tokens` are lengths. Under `token` they may be ids, or the words."""
    named = [
        i
        for i, name in enumerate(name.strip().lower() for name in names)
        if name in WORD_NAMES
        and kinds[i] not in ("list", "unreadable")
        and (kinds[i] == "text" or not name.endswith("s"))
    ]
    if len(named) != 1:
        return None
    texts = [i for i, kind in enumerate(kinds) if kind == "text"]
    if needs_words and texts and named[0] not in texts:
        raise _which_words(source, names, named + texts)
    return named[0]


def _unread(names: list[str], kinds: list[Kind], among: list[int]) -> list[int]:
    """Columns that seem to hold vectors, in a form that we cannot read."""
    return [
        i
        for i in among
        if kinds[i] == "unreadable"
        or (kinds[i] in ("text", "other") and _LIKE_VECTORS.search(names[i]))
    ]


def _cannot_read(source: object, names: list[str], unread: list[int], more: str = "") -> InputError:
    return InputError(
        f"{source} may hold its vectors in {_listed(names, unread)}, in a form that is not read",
        f"Save them as one flat list of numbers a row.{more}",
    )


def _refuse_doubtful(
    source: object, names: list[str], kinds: list[Kind], picked: list[int], others: list[int]
) -> None:
    """The only columns that we can read as vectors need not be the table's vectors."""
    is_list = kinds[picked[0]] == "list"
    stems = [re.sub(r"[ _.-]?\d+$", "", names[i]) for i in picked]
    is_named = bool(_LIKE_VECTORS.search(stems[0]))
    confirm = "If they are, pass --vector-column" + (
        f" {quoted(names[picked[0]])}." if is_list else " with the start of their numbered names."
    )
    unread = _unread(names, kinds, others)
    if unread := [i for i in unread if not is_named or _LIKE_VECTORS.search(names[i])]:
        more = f" Or are the vectors {_listed(names, picked)}? {confirm}"
        raise _cannot_read(source, names, unread, more)
    loose = [i for i in others if kinds[i] == "real" and not _LIKE_METADATA.search(names[i])]
    if not is_named and len(loose) > max(len(picked), _FEW_COLUMNS):
        reason = f"it has {len(loose):,} other columns of floats"
    elif 2 * sum(bool(_LIKE_METADATA.search(stem)) for stem in stems) >= len(picked):
        reason = "vectors are rarely named so"
    else:
        return
    raise InputError(
        f"it is unclear whether the vectors of {source} are {_listed(names, picked)}: {reason}",
        confirm,
    )


def _vector_columns(
    source: object, names: list[str], kinds: list[Kind], among: list[int], options: Options
) -> list[int]:
    lists = [i for i in among if kinds[i] == "list"]
    numeric = [i for i in among if kinds[i] in ("integer", "real")]
    families = defaultdict(list)
    for i in among:
        if not _NOT_A_DIMENSION.fullmatch(names[i]) and re.search(r"\d", names[i]):
            families[re.sub(r"\d+", "", names[i])].append(i)
    # A numbered column belongs with its siblings even if it is empty or holds text: the rows
    # then say what is wrong with it, where leaving it out would lose a dimension in silence.
    series = [family for family in families.values() if len(set(family) & set(numeric)) > 1]

    if (wanted := options.vector_column) is not None:
        found = [i for i in lists if names[i] == wanted][:1] or [
            i for i in among if re.fullmatch(re.escape(wanted) + r"[ _.-]?\d+", names[i])
        ]
        if found:
            return found
        if unread := [i for i in _unread(names, kinds, among) if names[i] == wanted]:
            raise _cannot_read(source, names, unread)
        problem = f"has no list column {quoted(wanted)}, and no numbered columns of that name"
    elif len(lists) + len(series) > 1:
        problem = "has several sets of columns that could be the vectors"
    elif lists or series:
        return lists or series[0]
    elif found := [i for i in numeric if not _NOT_A_DIMENSION.fullmatch(names[i])]:
        return found
    elif unread := _unread(names, kinds, among):
        raise _cannot_read(source, names, unread)
    else:
        problem = "has no column of numbers or of lists of numbers"
    choices = lists + [family[0] for family in series] or among
    raise InputError(
        f"{source} {problem}",
        "--vector-column takes a list column, or the common start of numbered columns. "
        f"There are {_listed(names, choices)}.",
    )
