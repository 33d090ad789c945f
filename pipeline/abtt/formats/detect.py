"""Finds a source's format in the registry, and opens it with that format's reader."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from abtt.errors import InputError, UsageError, quoted
from abtt.formats.arrays.numpy_headers import only_matrix
from abtt.formats.folders.part_file import PartFile, partition_fields, with_partitions
from abtt.formats.folders.parts import PartFiles, find_parts
from abtt.formats.impostors import refuse_impostors, refuse_lance
from abtt.formats.registry import FORMATS, OWN_OPTIONS, Format, names
from abtt.formats.side.vocabulary import labelled, vocabulary_for
from abtt.options import flag_of
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.storage.tree import Tree
from abtt.table.reading import Reading
from abtt.table.request import Request

_TYPED = {"parquet": "parquet.read", "arrow": "tabular.arrow_files", "jsonl": "jsonl.read"}


def _call(function: str, *arguments: Any) -> Any:
    return resolve_name(f"abtt.formats.{function}")(*arguments)


def _fits(form: Format, origin: Origin) -> bool:
    has_magic = re.match(form.magic, origin.head, re.DOTALL) is not None
    return has_magic and (not form.sniff or bool(_call(form.sniff, origin)))


def _file_format(origin: Origin, wanted: str | None) -> Format:
    forms = [form for form in FORMATS if wanted in (None, form.name)]
    binary, text = ([form for form in forms if form.kind == kind] for kind in ("binary", "text"))
    for form in binary:
        if (wanted or form.suffix in ("", origin.suffix)) and _fits(form, origin):
            return form
    if text:
        origin.treat_as_text()
    refuse_impostors(origin)
    for form in text if wanted is None else binary + text:
        if wanted or _fits(form, origin):
            return form
    if wanted:
        raise UsageError(
            f"--from {wanted} reads a folder, but {origin} is a file",
            "Give the folder, or leave out --from.",
        )
    first_line = origin.head.lstrip().splitlines()[0]
    raise InputError(
        f"{origin} is in no known format: no row of numbers follows {quoted(first_line)}",
        f"Check that it is the right file. The formats are {', '.join(names())}.",
    )


def _folder_format(tree: Tree) -> Format | None:
    children = [] if tree.pattern else tree.root.children()
    for form in (form for form in FORMATS if form.kind == "folder"):
        is_marked = not form.holds or _call(form.holds, children)
        if is_marked and (not form.sniff or _call(form.sniff, tree.root)):
            return form
    return None


def parts_at(location: Location) -> PartFiles | None:
    """None unless the source is a table in many files."""
    tree = Tree.of(location)
    return find_parts(location, tree) if tree and not _folder_format(tree) else None


def _no_table(location: Location, tree: Tree) -> InputError:
    if tree.pattern:
        return InputError(
            f"{location} was not found, and as a glob it matches no Parquet or other parts",
            "Check the path.",
        )
    return InputError(
        f"{location} is a folder, but not a store or one of: {', '.join(names('folder', 'parts'))}",
        "Give the path of the file inside it.",
    )


def _read_parts(parts: PartFiles, request: Request) -> tuple[Format, Reading]:
    form = next(form for form in FORMATS if (form.kind, form.name) == ("parts", parts.format))
    reading, warnings = _call(form.read, parts, request), list(parts.warnings)
    used = list(map(Location.parse, request.side_files))
    if unread := [str(file) for file in parts.passed_over if file not in used]:
        listed = ", ".join(unread[:5]) + ", …" * (len(unread) > 5)
        warnings.append(f"{len(unread):,} file(s) beside the parts are not read: {listed}")
    return form, replace(reading, warnings=(*warnings, *reading.warnings))


def _open(
    location: Location, parts: PartFiles | None, request: Request, spool: Location
) -> tuple[Format, Reading]:
    wanted = request.format
    if parts:
        form, reading = _read_parts(parts, request)
    elif location.is_hub_model:
        form = next(form for form in FORMATS if form.kind == "hub")
        reading = _call(form.read, location, request)
    elif not (tree := Tree.of(location)):
        origin = Origin(location, request.member or only_matrix(location))
        form = _file_format(origin, wanted)
        return form, _call(form.read, origin, request, spool)
    elif marked := _folder_format(tree):
        form, reading = marked, _call(marked.read, location, request)
    else:
        refuse_lance(location, [] if tree.pattern else tree.root.children())
        raise _no_table(location, tree)
    if wanted not in (None, form.name):
        note = f"--from {wanted} does not apply to {location}, which is read as {form.name}"
        reading = replace(reading, warnings=(*reading.warnings, note))
    return form, reading


def table_batches(location: Location) -> Iterator[Any] | None:
    """All the columns of a Parquet, Arrow or JSON Lines file or folder, as Arrow record batches."""
    if parts := parts_at(location):
        name, files = parts.format, parts.files
        if name not in _TYPED:
            raise InputError(f"{location} is a folder of {name} parts", "Give one file instead.")
    else:
        origin, files = Origin(location), [PartFile(location)]
        typed = (form for form in FORMATS if form.name in _TYPED and form.kind != "parts")
        name = next((form.name for form in typed if _fits(form, origin)), "")

    def batches() -> Iterator[Any]:
        partitions = partition_fields(files)
        with tempfile.TemporaryDirectory() as spool:
            for file in files:
                opener = f"{_TYPED[name]}:batches_in"
                for batch in _call(opener, Origin(file.location), Location.parse(spool)).read(None):
                    keys = tuple(key for key in partitions if key.name not in batch.schema.names)
                    yield with_partitions(batch, keys, file)

    return batches() if name in _TYPED else None


def open_source(
    location: Location, request: Request, spool: Location, parts: PartFiles | None = None
) -> Reading:
    """`parts` are what `parts_at` found. `spool` is a local folder for content to unpack."""
    if request.format not in (None, *names()):
        raise UsageError(
            f"--from {request.format!r} is not a format", f"Choose from {', '.join(names())}."
        )
    form, reading = _open(location, parts, request, spool)
    if any(spool.contains(file) for file in reading.files):
        reading = replace(reading, access="private")
    return completed(reading, form.options, location, request)


def completed(
    reading: Reading, taken: tuple[str, ...], location: Location | None, request: Request
) -> Reading:
    """With words, if it needs them. `taken` are the options that its format has a use for."""
    taken = taken if reading.has_words else (*taken, "vocab")
    for option in OWN_OPTIONS:
        if getattr(request, option) is not None and option not in taken:
            flag = flag_of(option)
            raise UsageError(
                f"{flag} has no use with {reading.name} ({reading.format})", f"Leave out {flag}."
            )
    if reading.has_words or (reading.columns and not request.needs_words):
        return reading
    return labelled(reading, vocabulary_for(location, request))
