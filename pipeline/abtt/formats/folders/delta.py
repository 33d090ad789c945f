"""The live files of a Delta table, as its log gives them."""

import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, unquote

import orjson
import pyarrow as pa

from abtt.errors import AbttError, InputError, printable, quoted, require
from abtt.files.location import Location
from abtt.formats.folders.managed import EXPORT
from abtt.formats.tabular.parquet_folder import NULL_PARTITION, PartFile, hive_partition

_LOG = "_delta_log/"
# The reader features that change nothing about how a data file is read.
_HARMLESS = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"}
_IN_WORDS = {"deletionVectors": "deletion vectors"}


def is_delta(names: Collection[str]) -> bool:
    return any(name.startswith(_LOG) for name in names)


def _copy_log(root: Location, names: Collection[str], copy: Location) -> None:
    """From its last checkpoint on.

    deltalake has a storage client of its own, which knows neither fsspec's options nor all of
    its schemes. With a local copy of the log, it needs none.
    """
    first, pointer = 0, f"{_LOG}_last_checkpoint"
    if pointer in names:
        first = orjson.loads((root / pointer).read_bytes())["version"]

    def fetch(name: str) -> None:
        (copy / name).parent.make_dir()
        (copy / name).path.write_bytes((root / name).read_bytes())

    log = [name for name in names if name.startswith(_LOG) and not name.endswith(".crc")]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fetch, [name for name in log if name >= f"{_LOG}{first:020}"]))


def _refuse_features(root: Location, table: Any) -> None:
    features = sorted(set(table.protocol().reader_features or ()) - _HARMLESS)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.append("column mapping")
    if features:
        used = printable(", ".join(_IN_WORDS.get(feature, feature) for feature in features))
        raise InputError(f"the Delta table {root} uses {used}, which abtt cannot read", EXPORT)


def _additions(root: Location, names: Collection[str]) -> tuple[int, pa.Table]:
    deltalake = require("deltalake", "lake")
    with tempfile.TemporaryDirectory() as copy:
        try:
            if not root.is_local:
                _copy_log(root, names, Location(copy))
            table = deltalake.DeltaTable(root.url if root.is_local else copy)
            _refuse_features(root, table)
            return table.version(), pa.table(table.get_add_actions(flatten=True))
        except (OSError, AbttError):
            raise
        except Exception as error:  # deltalake raises plain Exceptions too
            detail = printable(str(error).replace(copy, str(root)))[:200]
            raise InputError(
                f"the log of the Delta table {root} cannot be read ({detail})", EXPORT
            ) from None


def _mirrored_name(path: str, partition: dict[str, str | None]) -> str:
    """A result has no log, so its folders must tell each part's partition."""
    if list(hive_partition(path)) == list(partition):
        return path
    folders = (
        f"{quote(key, safe='')}={NULL_PARTITION if text is None else quote(text, safe='')}"
        for key, text in partition.items()
    )
    return "/".join([*folders, path.rpartition("/")[2]])


def live_files(root: Location, listed: dict[str, dict[str, Any]]) -> tuple[int, list[PartFile]]:
    """The table's version, and its files with the oldest first."""
    version, added = _additions(root, listed)
    if not len(added):
        raise InputError(f"the Delta table {root} has no rows", "Check that it is the right table.")
    added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    keys = {n.partition(".")[2]: n for n in added.column_names if n.startswith("partition.")}
    types = {key: added[column].type for key, column in keys.items()}
    texts = {key: added[column].cast(pa.string()).to_pylist() for key, column in keys.items()}
    files = []
    for row, action in enumerate(added.select(["path", "size_bytes"]).to_pylist()):
        path = unquote(action["path"])
        if path not in listed or listed[path]["size"] != action["size_bytes"]:
            raise InputError(
                f"the log of {root} lists {quoted(path)}, which is not in that folder, or has "
                "another size",
                f"Copy the table again. If it is a shallow clone: {EXPORT}",
            )
        partition = {key: values[row] for key, values in texts.items()}
        name = _mirrored_name(path, partition)
        files.append(PartFile(root / path, name, partition, **listed[path], partition_types=types))
    return version, files
