"""How a text file is laid out, told from its first lines: format, header, dimension and tokens."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

from abtt.errors import InputError, quoted
from abtt.formats.csv.dialect import best_sample
from abtt.formats.tabular.columns import could_be_ids, ids_warning, numbers_its_columns
from abtt.formats.text.lines import LINE_TOO_LONG, ascii_minus, sample_lines, usual_length
from abtt.formats.text.numbers import is_fraction, is_number, starts_with_ids
from abtt.formats.text.quoting import Quoting, is_quoted, quoting_of, unquoted
from abtt.formats.word2vec.binary import HEADER
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE, MAX_DIMENSION, MAX_LINE_BYTES, check_shape
from abtt.table.reading import SAMPLE_ROWS, bytes_warning
from abtt.table.request import Request

_GAP = re.compile(rb"[ \t]+")
_BLANK_LINES = re.compile(rb"(?:[ \t\r]*\n)*")
_SPACED_DECIMAL_COMMAS = re.compile(rb"[^;|\t]+( [-+]?\d+,\d+([eE][-+]?\d+)?){2} *")
_COMMENTS = re.compile(rb"(?:#[^\n]*\n)*")


@dataclass(frozen=True)
class LineShape:
    dim: int
    separator: bytes
    has_words: bool
    quoting: Quoting
    is_verbatim: bool  # --from names the format, so an odd token is just that
    number_length: int


@dataclass(frozen=True)
class Start:
    layout: LineShape
    first_byte: int  # of the rows
    declared_rows: int | None
    warnings: tuple[str, ...]


def trailing_numbers(line: bytes) -> int:
    """How many numbers end the line, leaving a first field for the token."""
    backwards = _GAP.split(ascii_minus(line).rstrip()[::-1], MAX_DIMENSION + 1)[:-1]
    return len(list(takewhile(is_number, (field[::-1] for field in backwards))))


def commonest(counts: list[int]) -> int:
    """A tie goes to the larger: then the other rows are refused, not read with a stray number."""
    tally = Counter(count for count in counts if count)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _sample(origin: Origin) -> list[bytes]:
    lines = sample_lines(origin.head, origin.is_whole, SAMPLE_ROWS)
    if not lines or len(lines[0]) >= MAX_LINE_BYTES:
        raise InputError(f"{origin}, line 1: {LINE_TOO_LONG}", CHECK_THE_FILE)
    return lines


def has_header(origin: Origin) -> bool:
    return HEADER.match(_sample(origin)[0]) is not None


def spaced_numbers(origin: Origin) -> int:
    """How many numbers, with spaces or tabs between them, end a usual line."""
    return commonest([trailing_numbers(line) for line in _sample(origin)[-8:]])


def is_csv(origin: Origin) -> bool:
    lines = _sample(origin)
    if all(_SPACED_DECIMAL_COMMAS.fullmatch(b"_" + line[-80:]) for line in lines[-3:]):
        raise InputError(
            f"{origin} has decimal commas between spaces, as in {quoted(lines[-1])}",
            "Save it with decimal points, or as CSV with semicolons.",
        )
    sample, spaced = best_sample(origin), spaced_numbers(origin)
    may_lack_vectors = sample.has_null_column or origin.suffix in (".csv", ".tsv")
    if sample.is_dump or (spaced < 2 and may_lack_vectors):
        return True
    has_more_tabs = origin.head.count(b"\t") > origin.head.count(b" ")
    is_tsv = sample.syntax.separator == b"\t" and has_more_tabs
    return sample.numbers_per_row > (0 if is_tsv else spaced)


def sniff(origin: Origin, request: Request) -> Start:
    head, first = origin.head, 0
    header = HEADER.match(head, next(_BLANK_LINES.finditer(head)).end())
    sample = sample_lines(head[header.end() if header else 0 :], origin.is_whole, SAMPLE_ROWS)
    if any(len(line) >= MAX_LINE_BYTES for line in sample):
        raise InputError(f"{origin}: near its start, {LINE_TOO_LONG}", CHECK_THE_FILE)
    dim = commonest([trailing_numbers(line) for line in sample])
    if request.format == "glove":
        header = None
    elif request.format == "word2vec-text" and not header:
        raise InputError(f"{origin} has no header of rows and dimensions", "Try --from glove.")

    rows, has_words = None, True
    notes: tuple[str, ...] = ()
    quoting: Quoting = "none"
    labels = None
    if header:
        rows, first = int(header[1]), header.end()
        check_shape(origin, rows, int(header[2]))
        if dim and all(trailing_numbers(line) != int(header[2]) for line in sample):
            raise InputError(
                f"the header of {origin} declares {int(header[2])} dimensions, "
                f"but its rows have {dim} numbers",
                "Correct the first line, or remove it.",
            )
        dim = int(header[2])
        if sample and request.format is None:
            quoting = quoting_of(origin, head[first:], sample, dim, False)
    elif request.format != "glove":
        if labels := _column_labels(head, sample, dim):
            notes += (f"the first line of {origin} is taken for column labels and left out",)
            first, sample = labels, sample[1:]
        numbers = [line for line in sample if not line.startswith(b"#")]
        whole = _are_whole_numbers(numbers)
        has_ids = whole and not request.vocab and could_be_ids([n.split()[0] for n in numbers])
        notes += (bytes_warning(origin),) * whole
        if has_ids and not starts_with_ids([line.split() for line in numbers]):
            raise InputError(
                f"{origin} holds only whole numbers, and it is unclear whether the first of each "
                "row is its id",
                "If it is, pass --from glove. If it is a dimension, give the words with --vocab.",
            )
        if has_ids:
            notes += (ids_warning(origin),)
        elif whole or _is_bare_matrix(numbers):
            dim, has_words = commonest([len(line.split()) for line in numbers]), False
            first += len(next(_COMMENTS.finditer(head[first:]))[0])
        elif dim:
            quoting = quoting_of(origin, head[first:], sample, dim, bool(labels))
        if dim == 1:
            raise InputError(
                f"the lines of {origin} end in only one number, as in {quoted(sample[-1])}",
                "Check the file. If its vectors do have one dimension, pass --from glove.",
            )
    if quoting in ("needed", "all") and not labels:
        form = "word2vec-text" if header else "glove"
        notes += (f"the quotes around words of {origin} go; --from {form} keeps them",)
    if not dim:
        raise InputError(f"{origin}: its first lines do not end in numbers", CHECK_THE_FILE)
    check_shape(origin, rows, dim)
    tabs = sum(line.count(b"\t") - line.count(b" ") for line in sample) > 0
    length = usual_length([number for line in sample[:-1] for number in line.split()[-dim:]])
    is_verbatim = request.format is not None
    layout = LineShape(dim, b"\t" if tabs else b" ", has_words, quoting, is_verbatim, length)
    return Start(layout, first, rows, notes)


def _names_columns(fields: list[bytes], dim: int) -> bool:
    """Such as V1, V2, ..., or any names in quotes, with or without one for the words."""
    names = fields[-dim:]
    if len(fields) - dim not in (0, 1) or len(set(names)) < 2 or any(map(is_number, names)):
        return False
    is_series = len({name.rstrip(b"0123456789") for name in names}) == 1
    return is_series or all(map(is_quoted, fields))


def _column_labels(head: bytes, sample: list[bytes], dim: int) -> int | None:
    """The end of a first line that only labels the columns, as pandas and R write it."""
    if len(sample) < 2 or len(fields := sample[0].split()) < 2:
        return None
    end = head.index(b"\n", len(head) - len(head.lstrip())) + 1
    if _names_columns(fields, dim):
        return end
    fields = list(map(unquoted, fields)) if fields[0] == b'""' else fields
    label = b"" if fields[0].isdigit() else fields.pop(0)
    # Text rarely has a header, so a short row of whole numbers is more likely a vector.
    is_evident = len(fields) >= 6 or (label.lower() in (b"", b"word") and fields[0] == b"0")
    above_fractions = any(map(is_fraction, sample[1].split()))
    if is_evident and numbers_its_columns(label or fields[0], fields, above_fractions):
        return end
    return None


def _are_whole_numbers(sample: list[bytes]) -> bool:
    return bool(sample) and all(
        re.fullmatch(rb"[ \t]*+(?:[+-]?\d++[ \t]*+){2,}+", line) for line in sample
    )


def _is_bare_matrix(sample: list[bytes]) -> bool:
    """Numbers alone, as `numpy.savetxt` writes them. Integers before fractions are tokens."""
    firsts = [line.split(None, 1)[0] for line in sample]
    others = [line for line, field in zip(sample, firsts, strict=True) if not is_number(field)]
    # A word before a full row shows that the rows without one have empty tokens.
    width = commonest([len(line.split()) for line in sample if line not in others])
    if any(trailing_numbers(line) >= width for line in others):
        return False
    return len(others) <= len(firsts) // 10 and 2 * sum(map(is_fraction, firsts)) > len(firsts)
