"""Tables whose files alone do not tell their rows: a log rules them, or a job is writing them."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from abtt.errors import DeniedError, InputError
from abtt.formats.folders.commit_logs import STREAM_LOG
from abtt.storage.location import Location

EXPORT = (
    "Export its current rows as plain Parquet with the engine that writes it, as in Spark's "
    "spark.table(NAME).write.parquet(FOLDER), and give that folder."
)
# The folder at a table's root that marks it, and a pattern for a name in that folder.
_MARKS = {
    "Delta": ("_delta_log", r"[0-9]{20}\."),
    "Iceberg": ("metadata", r".*\.metadata\.json|version-hint\.text"),
    "Hudi": (".hoodie", r"."),
    "Paimon": ("snapshot", r"snapshot-[0-9]+$"),
}
_MARKED = {
    **{kind: re.compile(rf"(.*/)?{re.escape(f)}/({name})") for kind, (f, name) in _MARKS.items()},
    "transactional Hive": re.compile(r"(.*/)?(delete_)?delta_[0-9]{7,}_[0-9]{7,}(_[0-9]+)?/"),
    "DuckLake": re.compile(r"(.*/)?ducklake-[0-9a-f-]{36}"),
}
_UNFINISHED = re.compile(r"(.*/)?(_temporary|\.spark-staging-[^/]*|\.hive-staging[^/]*|__magic)/")
FOLDERS = {"_temporary", STREAM_LOG, *(folder for folder, _ in _MARKS.values())}


def _refusal(kind: str, table: Location) -> InputError:
    whole = "Give the table's own folder, with no pattern, so that its log is read."
    return InputError(
        f"the source has files of the {kind} table {table}, which may hold deleted or old rows",
        whole if kind == "Delta" else EXPORT,
    )


def refuse_within(root: Location, names: Collection[str], taken: list[str]) -> None:
    """A mark counts if one of the `taken` files lies below the folder that it marks."""

    def marked_by(mark: re.Pattern[str]) -> Location | None:
        for folder in sorted({found[1] or "" for name in names if (found := mark.match(name))}):
            if any(name.startswith(folder) for name in taken):
                return root / folder.rstrip("/") if folder else root
        return None

    for kind, mark in _MARKED.items():
        if table := marked_by(mark):
            raise _refusal(kind, table)
    if folder := marked_by(_UNFINISHED):
        raise InputError(
            f"{folder} has files in _temporary or a staging folder: a job writing it is unfinished",
            "Wait for that job, or run it again. If they are left from an old one, delete them.",
        )


def _above(place: Location) -> list[Location]:
    if place.is_local:
        steps = (place.path, Path(os.path.realpath(place.url)))
        return [Location.parse(parent) for path in steps for parent in path.parents]
    top = 4 if place.url.startswith("hf://") else 2  # the slashes in a repository's or bucket's URL
    if "::" in place.url or place.url.count("/") <= top:
        return []
    return [place.parent, *_above(place.parent)]


def refuse_around(places: list[Location]) -> None:
    """Refuses a folder that lies inside such a table, as a partition or its data/ does."""
    for folder in dict.fromkeys(f for place in places for f in (*_above(place), place)):
        for kind, (mark, pattern) in _MARKS.items():
            # Rights may end at the source.
            with suppress(PermissionError, DeniedError, NotADirectoryError):
                if any(re.match(pattern, name) for name in (folder / mark).children()):
                    raise _refusal(kind, folder)
