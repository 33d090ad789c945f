"""Files that are often given in place of vectors, each refused with its own remedy."""

import re

from abtt.errors import InputError, quoted
from abtt.formats.text.lines import LOOSE_NUMBER, sample_lines
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.reading import SAMPLE_ROWS

_ENDS_IN_NUMBER = re.compile(rb"[ \t,;|]%s[ \t]*\Z" % LOOSE_NUMBER, re.IGNORECASE)
_GENSIM_LINE = (
    "If you trust it, load it and save it as Parquet. For gensim's, convert it once: "
    'python -c "import sys, gensim; '
    "m = gensim.utils.SaveLoad.load(sys.argv[1]); "
    "getattr(m, 'wv', m).save_word2vec_format('vectors.bin', binary=True)\" FILE"
)
_EXPORT = "Export the table as Parquet, CSV or JSON Lines."
_IMPOSTORS = (
    (rb"version https://git-lfs", "is a Git LFS pointer, not the file itself", "Run git lfs pull."),
    (
        rb"\x80[\x02-\x05]",
        "is a Python pickle, such as gensim's .kv and .model, which could run code when loaded",
        _GENSIM_LINE,
    ),
    (rb"(?s)I[xwvBHNRLM]\w\w..\0\0", "is a faiss index", "Save its reconstruct_n() as .npy."),
    (rb"FEA1\0", "is in Feather's first version, which is not read", "Save it as version 2."),
    (
        rb"(\d++ ){6}[^\s\d]++ [^\s\d]++ ?\r?\n0 ",
        "is a floret table, whose rows are hash buckets of n-grams and not words",
        "Give the .vec file that floret writes beside it.",
    ),
    (rb"\x89HDF\r\n", "is an HDF5 file, which is not read", "Save the matrix as .npy."),
    (rb"\xd0\xcf\x11\xe0", "is an Excel workbook", "Save the sheet as CSV."),
    (rb"SQLite format 3\0", "is a SQLite database, which is not read", _EXPORT),
    (rb"7z\xbc\xaf|Rar!\x1a", "is a 7z or RAR archive, which is not read", "Unpack it first."),
)
_JSON = re.compile(rb'\s*+\[?\s*+\{\s*"[^"\n]*"\s*:')
_LIST_OF_LISTS = re.compile(rb"\s*+\[\s*+\[[^\]]*+[\]\s]++,\s*+\[")
_MARKUP = re.compile(rb"\s*<(!doctype|html|head|body|\?xml|!--)", re.IGNORECASE)
# Wrapped over lines with no quotes to hold it together, or after a word and a mere space.
_PRINTED_ARRAY = re.compile(
    rb'^[^\n"[]*+\[(?:%(run)s\r?\n )++%(run)s\]\r?$|\A[^\s",;|]++ \[%(run)s\]\r?$'
    % {b"run": rb"(?: *+(?:%s|\.\.\.))++ *+" % LOOSE_NUMBER},
    re.MULTILINE,
)


def _is_object(line: bytes) -> bool:
    return bool(_JSON.match(line)) and line.strip()[:1] + line.strip()[-1:] == b"{}"


def is_json_lines(origin: Origin) -> bool:
    lines = sample_lines(origin.head, origin.is_whole, 2)
    is_many = len(lines) > 1 or origin.suffix in (".jsonl", ".ndjson")
    return is_many and _is_object(lines[0])


def refuse_lance(source: object, names: list[str]) -> None:
    """`names` are its own, and those of what it holds."""
    if any(name == "_versions" or name.endswith(".lance") for name in names):
        raise InputError(
            f"{source} holds a Lance table, whose files are not read",
            "Export it as Parquet, or open it in Python and pass the table itself.",
        )


def refuse_impostors(origin: Origin) -> None:
    head = origin.head
    if not head.strip() and origin.is_whole:
        raise InputError(f"{origin} is empty: it holds no vectors", CHECK_THE_FILE)
    for magic, problem, remedy in _IMPOSTORS:
        if re.match(magic, head):
            raise InputError(f"{origin} {problem}", remedy)
    refuse_lance(origin, [origin.suffix])
    if _LIST_OF_LISTS.match(head) or (_JSON.match(head) and not is_json_lines(origin)):
        raise InputError(
            f"{origin} is JSON, but not an object on each line",
            "Save it as Parquet, or as JSON Lines with a row on each line.",
        )
    lines = sample_lines(head, origin.is_whole, SAMPLE_ROWS)
    if lines and _is_object(lines[-1]) and not _is_object(lines[0]):
        raise InputError(
            f"{origin} is JSON Lines, but its first line, {quoted(lines[0])}, is not an object",
            "Delete the comments or headings above the first object.",
        )
    if _PRINTED_ARRAY.search(head[: 1 << 17]):
        raise InputError(
            f"{origin} holds arrays as NumPy prints them, in square brackets, which is not read",
            "Save the table as Parquet, or write each word and its bare numbers on one line.",
        )
    if _MARKUP.match(head) and not _ENDS_IN_NUMBER.search(sample_lines(head, True, 1)[0][-64:]):
        raise InputError(
            f"{origin} is an HTML or XML page, not vectors",
            "The link probably led to a login, confirmation or error page: download it again.",
        )
