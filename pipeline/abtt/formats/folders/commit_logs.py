"""Spark's own lists of the parts that it committed. Any other part is a failed task's."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from urllib.parse import unquote

from abtt.errors import DeniedError, InputError
from abtt.storage.location import Location
from abtt.storage.together import together
from abtt.table.limits import CHECK_THE_FILE

STREAM_LOG = "_spark_metadata"
_BATCH = re.compile(r"([0-9]+)(\.compact)?")
_MARKER = re.compile(r"(.*/)?_(started|committed)_(\w+)")
_WRITTEN_BY = re.compile(r"(.*/)?[^/]*-tid-([0-9]+)-[^/]*")


def _damaged(log: Location) -> InputError:
    return InputError(f"Spark's log {log} is damaged", CHECK_THE_FILE)


def _added_by(batch: Location) -> set[str]:
    """Without their folders, since the table may have moved. Each name holds a UUID."""
    try:
        entries = map(json.loads, batch.read_bytes().splitlines()[1:])
        return {unquote(posixpath.basename(e["path"])) for e in entries if e["action"] == "add"}
    except (ValueError, LookupError, TypeError):
        raise _damaged(batch) from None


def _not_streamed(log: Location, batches: list[str], parts: list[str]) -> Iterator[str]:
    """Structured Streaming has a file for each batch. A compact one repeats those before it."""
    found = list(filter(None, map(_BATCH.fullmatch, batches)))
    start = max((int(batch[1]) for batch in found if batch[2]), default=0)
    current = [log / batch[0] for batch in found if int(batch[1]) >= start]
    listed = set[str]().union(*together(_added_by, current))
    return (name for name in parts if posixpath.basename(name) not in listed)


def _changes_in(marker: Location) -> tuple[set[str], set[str]]:
    try:
        content = json.loads(marker.read_bytes())
        return set(content["added"]), set(content["removed"])
    except (ValueError, LookupError, TypeError):
        raise _damaged(marker) from None


def _not_committed(root: Location, files: Collection[str], parts: list[str]) -> Iterator[str]:
    """Databricks marks the start and the commit of each write, and clears old marks away."""
    folders = set(map(posixpath.dirname, parts))
    markers = [
        marker
        for marker in filter(None, map(_MARKER.fullmatch, files))
        if posixpath.dirname(marker[0]) in folders
    ]
    writes = {marker.group(1, 3) for marker in markers}
    commits = [marker[0] for marker in markers if marker[2] == "committed"]
    changes = together(_changes_in, [root / name for name in commits])
    added, removed = set[str](), set[str]()
    for commit, (new, old) in zip(commits, changes, strict=True):
        added.update(posixpath.join(posixpath.dirname(commit), name) for name in new)
        removed.update(posixpath.join(posixpath.dirname(commit), name) for name in old)
    for name in parts:
        is_logged = (write := _WRITTEN_BY.fullmatch(name)) and write.groups() in writes
        if name in removed or (is_logged and name not in added):
            yield name


def refuse_uncommitted(
    root: Location, table: Location, files: Collection[str], parts: list[str]
) -> None:
    """`table` is the root, or the folder above it if the root is a partition."""
    logs: dict[str, list[str]] = {}
    for name in files:
        folder, is_in_log, batch = f"/{name}".partition(f"/{STREAM_LOG}/")
        if is_in_log:
            logs.setdefault(f"{folder}/".lstrip("/"), []).append(batch)
    strays = list(_not_committed(root, files, parts))
    for folder, batches in logs.items():
        if below := [name for name in parts if name.startswith(folder)]:
            strays += _not_streamed(root / f"{folder}{STREAM_LOG}", batches, below)
    with suppress(PermissionError, DeniedError):  # rights may end at the source
        if table != root and (batches := (table / STREAM_LOG).children()):
            strays += _not_streamed(table / STREAM_LOG, batches, parts)
    if strays:
        raise InputError(
            f"Spark's commit log does not list {len(strays):,} part(s), such as "
            f"{root / strays[0]}, so they may repeat rows or hold old ones",
            "If Spark is still writing, run this again once it commits. Otherwise move such "
            "parts out of the folder, or give a glob that leaves them out.",
        )
