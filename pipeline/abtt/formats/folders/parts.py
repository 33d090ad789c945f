"""Finds the parts of a table in a folder or a glob, and accounts for every other file there."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

from abtt.errors import InputError, quoted
from abtt.formats.delta import read as delta
from abtt.formats.folders import managed
from abtt.formats.folders.commit_logs import refuse_uncommitted
from abtt.formats.folders.part_file import PartFile, hive_partition
from abtt.formats.folders.series import refuse_broken_series
from abtt.storage.fingerprints import combined_fingerprint
from abtt.storage.location import Location
from abtt.storage.tree import Listing, Tree, is_hidden
from abtt.table.limits import CHECK_THE_FILE


def _named(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|/)({pattern})$", re.IGNORECASE)


_PARQUET = _named(r".*\.(parquet|parq|pq)")
_PACKED = r"(\.(gz|bz2|xz|zstd?))?"
# Spark calls its JSON Lines part-….json, and DuckDB data_0.json. Dask calls any text 0.part.
_SUFFIXES = {
    "arrow": _named(r".*\.(arrows?|feather|ipc)"),
    "csv": _named(rf".*\.(csv|tsv){_PACKED}|[0-9]+\.part"),
    "jsonl": _named(rf"(.*\.(jsonl|ndjson)|(part-[^/]*|data_[0-9]+)\.json){_PACKED}|[0-9]+\.part"),
}
_TEXT = ("jsonl", "csv")  # in which a part with no rows has no bytes
_SHARD = _named(r"[^/0-9]*+[0-9][^/]*\.npy")
_OTHER_ROWS = _named(
    r".*\.(csv|tsv|jsonl|ndjson|arrow|feather|ipc|orc|avro|np[yz]|vec|bin|h5|xlsx|pkl|pt|zip|tar"
    r"|tmp|part|partial|inprogress|incomplete|crdownload|bak)(\.(gz|bz2|xz|zstd?))?"
    r"|part-[^/]*\.(json|txt)(\.\w+)?"
)
_NO_ROWS = _named(
    r"(readme|licen[cs]e|copying|notice|citation|changelog)([-_]\w+)?(\.(txt|rst|cff|bib))?"
    r"|.*\.(md|crc|md5|sha256|ya?ml|toml|py|ipynb|sh|html|pdf|png|jpe?g|gif|svg)"
    r"|[^/]*(card|infos?|config|croissant|dataset_dict|manifest|metadata|schema|state|stats)\.json"
    r"|.*_\$folder\$|thumbs\.db|desktop\.ini|\._[^/]*"
    r"|metadata/part-[0-9]+(-[\w-]+\.txt)?"  # the settings of a Spark model
    r"|\.[^/]+\.abtt-kept/.*"
)
_MAYBE_ROWS = _named(r".*\.(json|txt|log|xml)")


@dataclass(frozen=True)
class PartFiles:
    source: Location
    format: str
    files: list[PartFile]  # in the order of their rows
    passed_over: tuple[Location, ...] = ()  # files that are not read, and might hold rows
    warnings: tuple[str, ...] = ()
    folders: tuple[Location, ...] = ()  # each that a job may have been writing as one data set
    delta_version: int | None = None

    def fingerprint(self) -> dict[str, Any]:
        found = {file.name: {"size": file.size, "version": file.version} for file in self.files}
        return combined_fingerprint(found) | {"parts": len(found)}


def _natural(name: str) -> list[Any]:
    """Sorts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


def _format_of(root: Location, names: list[str]) -> str | None:
    """Shards often have their ids in metadata/. Hive and Athena give their parts no suffix."""
    parquet = list(filter(_PARQUET.search, names))
    if any(map(_SHARD.search, names)) and all(name.startswith("metadata") for name in parquet):
        return "npy"
    heads = [] if parquet else [(root / name).read_range(0, 4).tobytes() for name in names[:3]]
    if parquet or b"PAR1" in heads:
        return "parquet"
    forms = [form for form, named in _SUFFIXES.items() if any(map(named.search, names))]
    is_json = forms == ["csv", "jsonl"] and any(head.startswith(b'{"') for head in heads)
    return "jsonl" if is_json else next(iter(forms), None)


def _refuse_unreadable(tree: Tree, listing: Listing) -> None:
    for name, reason in listing.unreadable.items():
        if tree.may_take_from(name) and not (is_hidden(f"{name}/") or _NO_ROWS.search(name)):
            raise InputError(
                f"{tree.root / name} cannot be read ({reason}), and might hold rows",
                "Mend its permissions or its link, or move it out of the folder.",
            )


def _visible_parts(root: Location, form: str, names: list[str]) -> list[str]:
    """Whatever is not known to be something else is a part, so that damage is found."""
    if form == "npy":
        parts = list(filter(_SHARD.search, names))
        series = {re.sub("[0-9]+", "0", name).removesuffix("npy") for name in parts}
        others = sorted(set(names) - set(parts))
        strays = [n for n in others if re.sub("[0-9]+", "0", n).startswith(tuple(series))]
    elif form == "parquet":
        parts = [name for name in names if not _MAYBE_ROWS.search(name)]
        strays = list(filter(_OTHER_ROWS.search, names))
    else:
        parts = list(filter(_SUFFIXES[form].search, names))
        strays = sorted(set(filter(_OTHER_ROWS.search, names)) - set(parts))
        # datasets keeps what map() and filter() computed beside the rows that it saved.
        parts = [name for name in parts if not re.search(r"(^|/)cache-\w+\.arrow$", name)]
    if strays:
        raise InputError(
            f"{root} holds {quoted(strays[0])} among its .{form} parts, and it might hold rows",
            f"Convert it or move it away, or choose the parts with a glob such as '**/*.{form}'.",
        )
    return parts


def _data_sets(root: Location, names: list[str], linked: list[str]) -> tuple[Location, ...]:
    """The root and the folders that hold its parts. A partition stands for the folder above it."""
    inner = {name.partition("=")[0].rpartition("/")[0] for name in names}
    places = (root / name if name else root for name in sorted({"", *inner, *linked}))
    return tuple(dict.fromkeys(map(_above_partitions, places)))


def _above_partitions(folder: Location) -> Location:
    return _above_partitions(folder.parent) if "=" in folder.name else folder


def find_parts(source: Location, tree: Tree) -> PartFiles | None:
    """From one listing, with no request for each part. None if it holds no parts."""
    root, listing = tree.root, tree.listing(also=managed.FOLDERS)
    files = listing.files
    _refuse_unreadable(tree, listing)
    if not tree.pattern and delta.is_delta(files):
        version, live = delta.live_files(root, files)
        return PartFiles(source, "parquet", live, delta_version=version)
    parents = {posixpath.dirname(name) for name in files} | {"."}
    taken = sorted((name for name in files if tree.takes(name)), key=_natural)
    unknown = [name for name in taken if name not in parents and not _NO_ROWS.search(name)]
    visible = [name for name in unknown if not is_hidden(name)]
    managed.refuse_within(root, files, taken)
    if not (form := _format_of(root, visible)):
        return None
    linked = [name for name in listing.links if name not in files]
    managed.refuse_around([root, *(root / name for name in linked)])
    names = _visible_parts(root, form, visible)
    if empty := [name for name in names if not files[name]["size"] and form not in _TEXT]:
        raise InputError(f"the part {root / empty[0]} is empty", CHECK_THE_FILE)
    if form != "npy":  # whose rows go by position, so that its reader is stricter
        refuse_broken_series(tree, names)
    read, names = set(names), [name for name in names if files[name]["size"]]
    if not names:
        return None
    refuse_uncommitted(root, _above_partitions(root), files, names)
    passed_over = tuple(
        root / name
        for name in unknown
        if name not in read
        and (not is_hidden(name) or _PARQUET.search(name) or _OTHER_ROWS.search(name))
    )
    warnings = [
        f"{root / name} leads to a folder that is read already, and is not followed"
        for name in listing.repeats
    ]
    if "dataset_dict.json" in taken and len({name.split("/")[0] for name in names}) > 1:
        warnings.append(f"all the splits of {source} are read as one; to pick one, give its folder")
    parts = [PartFile(root / name, name, hive_partition(name), **files[name]) for name in names]
    # Each folder would cost a request, and a remote listing shows whether any job is at work.
    has_jobs = root.is_local or any(".abtt-work/" in name for name in files)
    folders = _data_sets(root, names if has_jobs else [], linked)
    return PartFiles(source, form, parts, passed_over, tuple(warnings), folders)
