"""Tells a source's format from its content, and opens it with that format's reader."""

import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from abtt.errors import InputError, UsageError, quoted
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats.arrays import foreign_zarr, npy_header, safetensors
from abtt.formats.models import fasttext, model
from abtt.formats.reading import SAMPLE_ROWS, Reading, ReadOptions
from abtt.formats.side.vocabulary import labelled, vocabulary_for
from abtt.formats.text.lines import BOM, LINE_TOO_LONG, sample_lines
from abtt.formats.word2vec.binary import HEADER
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES

# Imported on use: the text and Parquet readers bring in heavy parts of Arrow.
READERS = {
    "word2vec-binary": "word2vec.binary",
    "word2vec-text": "text.rows",
    "glove": "text.rows",
    "fasttext": "models.fasttext",
    "csv": "tabular.csv",
    "parquet": "tabular.parquet",
    "npy": "arrays.npy",
    "safetensors": "arrays.safetensors",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NUMBER = rb"[-+]?(?:\d[\d.,eE+-]*+|\.\d++|nan|inf)"
_ENDS_IN_NUMBER = re.compile(rb"[ \t,;|]%s[ \t]*\Z" % _NUMBER, re.IGNORECASE)
_SPACED_DECIMAL_COMMAS = re.compile(rb"[^;|\t]+( [-+]?\d+,\d+([eE][-+]?\d+)?){2} *")
_GENSIM_LINE = (
    "If you trust it, load it and save it as Parquet. For gensim's, convert it once: "
    'python -c "import sys, gensim; '
    "m = gensim.utils.SaveLoad.load(sys.argv[1]); "
    "getattr(m, 'wv', m).save_word2vec_format('vectors.bin', binary=True)\" FILE"
)
_IMPOSTORS = (
    (rb"version https://git-lfs", "is a Git LFS pointer, not the file itself", "Run git lfs pull."),
    (
        rb"\x80[\x02-\x05]",
        "is a Python pickle, such as gensim's .kv and .model, which could run code when loaded",
        _GENSIM_LINE,
    ),
    (
        rb'\s*+\[?\s*+\{\s*"[^"\n]*"\s*:',
        "is JSON or JSON Lines, which is not read",
        "Save it as Parquet.",
    ),
    (rb"\x89HDF\r\n", "is an HDF5 file, which is not read", "Save the matrix as .npy."),
    (rb"\xd0\xcf\x11\xe0", "is an Excel workbook", "Save the sheet as CSV."),
    (rb"7z\xbc\xaf|Rar!\x1a", "is a 7z or RAR archive, which is not read", "Unpack it first."),
)
_MARKUP = re.compile(rb"\s*<(!doctype|html|head|body|\?xml|!--)", re.IGNORECASE)


def _refuse_impostors(origin: Origin) -> None:
    head = origin.head.removeprefix(BOM)
    if not head.strip() and origin.is_whole:
        raise InputError(f"{origin} is empty: it holds no vectors", CHECK_THE_FILE)
    if safetensors.is_safetensors(head):
        return
    for magic, problem, remedy in _IMPOSTORS:
        if re.match(magic, head):
            raise InputError(f"{origin} {problem}", remedy)
    if _MARKUP.match(head) and not _ENDS_IN_NUMBER.search(sample_lines(head, True, 1)[0][-64:]):
        raise InputError(
            f"{origin} is an HTML or XML page, not vectors",
            "The link probably led to a login, confirmation or error page: download it again.",
        )


def _format_of(origin: Origin) -> str:
    head = origin.head
    if head.startswith(fasttext.MAGIC):
        return "fasttext"
    if head.startswith(npy_header.MAGIC):
        return "npy"
    if safetensors.is_safetensors(head):
        return "safetensors"
    if head.startswith(b"PAR1") and _CONTROL.search(head[:64]):
        return "parquet"
    if (header := HEADER.match(head)) and _is_binary(head[header.end() :], origin.is_whole, header):
        return "word2vec-binary"
    return _text_format(origin)


def _is_binary(body: bytes, is_whole: bool, header: re.Match[bytes]) -> bool:
    lines = sample_lines(body, is_whole, SAMPLE_ROWS)
    # Tokens may hold any byte, so it is the ends of the lines that show text.
    numbers = re.compile(rb"(?:[ \t]+%s){%d}\Z" % (_NUMBER, min(int(header[2]), 2)), re.IGNORECASE)
    if 2 * sum(numbers.search(line[-128:].rstrip()) is not None for line in lines) > len(lines):
        return False
    controls = _CONTROL.search(body[: 1 << 16])
    if controls or b"\xef\xbf\xbd" in body[:4096].decode(errors="replace").encode():
        return True
    # A few floats can happen to be printable: then the sizes have to work out.
    exact = rb"(?:[^ ]* .{%d}){%d}\n?" % (min(4 * int(header[2]), 4096), min(int(header[1]), 4096))
    return len(body) < 4096 and re.fullmatch(exact, body, re.DOTALL) is not None


def _text_format(origin: Origin) -> str:
    from abtt.formats.tabular import csv
    from abtt.formats.text.layout import commonest, trailing_numbers

    origin.treat_as_text()
    head = origin.head.removeprefix(BOM)
    lines = sample_lines(head, origin.is_whole, SAMPLE_ROWS)
    if not lines or len(lines[0]) >= MAX_LINE_BYTES:
        raise InputError(f"{origin}, line 1: {LINE_TOO_LONG}", CHECK_THE_FILE)
    if HEADER.match(lines[0]):
        return "text.rows"
    if all(_SPACED_DECIMAL_COMMAS.fullmatch(b"_" + line[-80:]) for line in lines[-3:]):
        raise InputError(
            f"{origin} has decimal commas between spaces, as in {quoted(lines[-1])}",
            "Save it with decimal points, or as CSV with semicolons.",
        )
    spaced = commonest([trailing_numbers(line) for line in lines[-8:]])
    separator, separated = csv.best_separator(origin)
    only_tabs = separator == b"\t" and head.count(b"\t") > head.count(b" ")
    if separated > spaced or (separated and only_tabs):
        return "csv"
    if spaced:
        return "text.rows"
    raise InputError(
        f"{origin} is in no known format: no row of numbers follows {quoted(lines[0])}",
        f"Check that it is the right file. The formats are {', '.join(READERS)} and Zarr.",
    )


def _open_folder(location: Location, options: ReadOptions) -> Reading:
    names = location.children()
    if foreign_zarr.is_zarr(names):
        return foreign_zarr.read(location, options)
    if model.is_model_folder(names):
        return model.read(location, options)
    from abtt.formats.tabular import parquet

    parts = parquet.part_names(location.files())
    if not any((location / name).read_range(0, 4).tobytes() == b"PAR1" for name in parts[:3]):
        raise InputError(
            f"{location} is a folder, but not a store, a Zarr array, a model or Parquet parts",
            "Give the path of the file inside it.",
        )
    return parquet.read_files(str(location), [location / name for name in parts], options)


def _open_file(location: Location, options: ReadOptions, spool: Location) -> Reading:
    origin = Origin(location, options.member)
    _refuse_impostors(origin)
    found = options.from_format or _format_of(origin)
    read: Callable[..., Reading] = import_module(f"abtt.formats.{READERS.get(found, found)}").read
    reading = read(origin, options, spool)
    if any(spool.contains(file) for file in reading.files):
        return replace(reading, access="private")
    return reading


def open_source(location: Location, options: ReadOptions, spool: Location) -> Reading:
    """`spool` is a local folder for content that must be unpacked before it can be read."""
    if options.from_format not in (None, "zarr", *READERS):
        raise UsageError(
            f"--from {options.from_format!r} is not a format",
            f"Choose from zarr, {', '.join(READERS)}.",
        )
    if model.is_hub_model(location):
        reading = model.read(location, options)
    elif location.is_dir():
        reading = _open_folder(location, options)
    else:
        reading = _open_file(location, options, spool)
    _refuse_idle_options(reading, options)
    return reading if reading.has_words else labelled(reading, vocabulary_for(location, options))


def _refuse_idle_options(reading: Reading, options: ReadOptions) -> None:
    arrays, tables = ("npy", "safetensors", "model", "zarr"), ("csv", "parquet")
    applies = {
        "vocab": reading.format in arrays or not reading.has_words,
        "tensor": reading.format in arrays[1:],
        "word_column": reading.format in tables,
        "vector_column": reading.format in tables,
    }
    for option, has_use in applies.items():
        if getattr(options, option) is not None and not has_use:
            flag = f"--{option.replace('_', '-')}"
            raise UsageError(
                f"{flag} has no use with {reading.name} ({reading.format})", f"Leave out {flag}."
            )
