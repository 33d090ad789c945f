"""The live files of a Delta table, as its log gives them."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from abtt.errors import AbttError, InputError, printable, quoted, require
from abtt.formats.folders.managed import EXPORT
from abtt.formats.folders.part_file import NULL_PARTITION, PartFile, hive_partition
from abtt.storage.digest import digest
from abtt.storage.location import Location
from abtt.storage.together import together

_LOG = "_delta_log/"
# The reader features that change nothing about how a data file is read.
_HARMLESS = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"}
# A table may declare variants, and have no such column.
_VARIANT_COLUMN = re.compile(r'[tT]ype": ?"variant"')
_DELETIONS = "deletionVectors"
_DELETION_FILE = re.compile(r"(^|/)deletion_vector_[^/]*\.bin$")


def is_delta(names: Collection[str]) -> bool:
    return any(name.startswith(_LOG) for name in names)


def _fetch(root: Location, names: list[str], copy: Location) -> None:
    def fetch(name: str) -> None:
        (copy / name).parent.make_dir()
        (copy / name).path.write_bytes((root / name).read_bytes())

    together(fetch, names, 16)


def copy_log(root: Location, names: Collection[str], copy: Location) -> None:
    """From its last checkpoint on.

    deltalake has a storage client of its own, which knows neither fsspec's options nor all of
    its schemes. With a local copy of the log, it needs none.
    """
    first, pointer = 0, f"{_LOG}_last_checkpoint"
    if pointer in names:
        with suppress(ValueError, TypeError, KeyError):  # it is only a hint
            first = int(json.loads((root / pointer).read_bytes())["version"])
    log = [name for name in names if name.startswith(_LOG) and not name.endswith(".crc")]
    _fetch(root, [name for name in log if name >= f"{_LOG}{first:020}"], copy)


def _refuse_features(root: Location, table: Any) -> None:
    features = sorted(set(table.protocol().reader_features or ()) - {*_HARMLESS, _DELETIONS})
    if not _VARIANT_COLUMN.search(table.schema().to_json()):
        features = [name for name in features if not name.startswith("variant")]
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.append("column mapping")
    if features:
        used = printable(", ".join(features))
        raise InputError(f"the Delta table {root} uses {used}, which abtt cannot read", EXPORT)


def _deleted_rows(table: Any) -> dict[str, bytes]:
    """For each file that has a deletion vector, by its path."""
    deleted, folder = {}, unquote(table.table_uri).rstrip("/") + "/"
    for batch in map(pa.record_batch, table.deletion_vectors()):
        for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            if kept.is_valid:
                bits = np.packbits(~kept.values.to_numpy(zero_copy_only=False))
                deleted[unquote(url).removeprefix(folder)] = bits.tobytes().rstrip(b"\0")
    return deleted


@contextmanager
def failures_as(refusal: Callable[..., AbttError], *passed_on: type[Exception]) -> Iterator[None]:
    """deltalake raises plain Exceptions, and for a panic in its Rust a BaseException."""
    try:
        yield
    except BaseException as error:
        is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if is_failure and not isinstance(error, passed_on):
            raise refusal(error) from None
        raise


def _read_log(
    root: Location, names: Collection[str]
) -> tuple[int, pa.Schema, list[dict[str, Any]], dict[str, bytes]]:
    """The version, the schema, the files with the oldest first, and their deleted rows."""
    deltalake = require("deltalake", "lake")

    def unreadable(error: BaseException) -> InputError:
        detail = printable(str(error).replace(copy, str(root)))[:200]
        return InputError(f"the log of the Delta table {root} cannot be read ({detail})", EXPORT)

    with TemporaryDirectory() as copy, failures_as(unreadable, OSError, AbttError, MemoryError):
        if not root.is_local:
            copy_log(root, names, Location(copy))
        table, deleted = deltalake.DeltaTable(root.url if root.is_local else copy), {}
        _refuse_features(root, table)
        if _DELETIONS in (table.protocol().reader_features or ()):
            vectors = [n for n in names if not root.is_local and _DELETION_FILE.search(n)]
            _fetch(root, vectors, Location(copy))
            deleted = _deleted_rows(table)
        # Flattening is left to Arrow: deltalake's fails if only some files have a deletion vector.
        added = pa.table(table.get_add_actions(flatten=False))
        if not len(added):
            raise InputError(
                f"the Delta table {root} has no rows", "Check that it is the right table."
            )
        wanted = {"path", "size_bytes", "modification_time", "partition"} & {*added.column_names}
        files = added.select(list(wanted)).flatten()
        files = files.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        texts = {n: files[n].cast(pa.string()) for n in files.column_names if "." in n}
        files = pa.table({"path": files["path"], "size_bytes": files["size_bytes"], **texts})
        return table.version(), pa.schema(table.schema().to_arrow()), files.to_pylist(), deleted


def _mirrored_name(path: str, partition: dict[str, str | None]) -> str:
    """A result has no log, so its folders must tell the log's partition, where the path may not."""
    if list(hive_partition(path).items()) == list(partition.items()):
        return path
    folders = (
        f"{quote(key, safe='')}={NULL_PARTITION if text is None else quote(text, safe='')}"
        for key, text in partition.items()
    )
    return "/".join([*folders, path.rpartition("/")[2]])


def live_files(root: Location, listed: dict[str, dict[str, Any]]) -> tuple[int, list[PartFile]]:
    """The table's version, and its files with the oldest first."""
    version, schema, added, deleted = _read_log(root, listed)
    files: dict[str, PartFile] = {}
    for action in added:
        path, size = unquote(action.pop("path")), action.pop("size_bytes")
        if path not in listed or listed[path]["size"] != size:
            raise InputError(
                f"the log of {root} lists {quoted(path, whole=True)}, which is not in that "
                "folder, or has another size",
                f"Copy the table again. If it is a shallow clone: {EXPORT}",
            )
        partition = {key.removeprefix("partition."): text for key, text in action.items()}
        name, stamp = _mirrored_name(path, partition), listed[path]["version"]
        if name in files:
            raise InputError(
                f"the log of {root} lists {quoted(path, whole=True)} twice, so readers get its "
                "rows twice",
                "Restore the table to a version before that, or write it again.",
            )
        if (gone := deleted.pop(path, b"")) and stamp:
            stamp = f"{digest(gone)}+{stamp}"
        files[name] = PartFile(root / path, name, partition, size, stamp, schema, gone)
    if deleted:
        raise InputError(f"{root} has a deletion vector for a file that it does not list", EXPORT)
    return version, list(files.values())
