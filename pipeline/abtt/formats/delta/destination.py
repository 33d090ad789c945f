"""A Delta table as a destination. A run is one commit, on the version that the run began with.

Its manifest lies in `_abtt`, which VACUUM leaves alone. That is written first, and counts once the
commit names it by a transaction number, which outlasts the log's older files.
"""

import json
import posixpath
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from urllib.parse import unquote

import pyarrow as pa

from abtt.errors import AbttError, DestinationExistsError
from abtt.formats.delta.header import bare, columns_of, header_changes, unmet_demands
from abtt.formats.delta.log import Action, DeltaLog, spelled
from abtt.publish.changes import Spread
from abtt.publish.dataset import DatasetDestination, DatasetManifest, FoundFiles, PartEntry
from abtt.publish.destination import (
    Change,
    Destination,
    Record,
    StagedResult,
    not_this_jobs,
    stored_files,
)
from abtt.publish.workspace import Workspace
from abtt.storage.digest import digest
from abtt.storage.disk import sync_tree
from abtt.storage.location import Location
from abtt.store.versioned import JsonFormat

_APP, _OWN = "abtt", "_abtt"
_OWN_FILE = re.compile(rf"{_OWN}/.*|(.*/)?abtt-[0-9]+-[0-9a-f]+\.parquet")


@dataclass(frozen=True)
class DeltaParts:
    """The contents of a result."""

    parts: dict[str, PartEntry]
    values: dict[str, dict[str, str | None]]  # each part's partition
    schema: pa.Schema
    partitions: list[str]


@dataclass(frozen=True)
class DeltaManifest(DatasetManifest):
    """A part's `stamp` is its path in the table, where no file ever changes."""

    schema: str
    is_shared: bool  # other writers have rows in the table


_MANIFESTS = JsonFormat("abtt-delta", 1, DeltaManifest, "Delete it, and run with --overwrite.")


class DeltaDestination(DatasetDestination):
    replaces = False

    @cached_property
    def _log(self) -> DeltaLog:
        return DeltaLog(self.location)

    @cached_property
    def _tried(self) -> dict[str, DeltaManifest]:
        """What `prepare` leaves for `seal`: the new manifest, by its file's name."""
        return {}

    @cached_property
    def _last(self) -> tuple[int, DeltaManifest | None]:
        """The time of our last commit in nanoseconds, and its manifest."""
        with self._log.asking():
            number = self._log.table and self._log.table.transaction_version(_APP)
        return number, _MANIFESTS.read(self.location / _OWN / f"{number}.json") if number else None

    @cached_property
    def _earlier(self) -> DeltaManifest | None:
        """None unless a reader now finds each of its rows once, and apart from any others."""
        log, (number, manifest) = self._log, self._last
        if not manifest or bare(columns_of(log.table)) != bare(json.loads(manifest.schema)):
            return None
        ours = {part.stamp for part in manifest.parts.values()}
        others, is_whole = log.live.keys() - ours, ours <= log.live.keys()
        if ours & log.with_deleted_rows() or any(map(_OWN_FILE.fullmatch, others)):
            return None
        if is_whole and not others:
            return replace(manifest, is_shared=False)

        since = log.actions_since(manifest.record["delta_version"])
        if since is None:  # then only its time tells a new file from one that was restored
            new = {path for path in others if log.live[path] >= number // 1_000_000}
        elif any(_restores(action) for action in since):
            return None
        else:
            new = {unquote(action["add"]["path"]) for action in since if "add" in action}
        if not (manifest.is_shared or others <= new):
            return None
        if is_whole:
            return replace(manifest, is_shared=True)
        is_compacted = since and not (manifest.is_shared or any(map(_changes_rows, since)))
        return manifest if is_compacted else None

    def manifest(self) -> DeltaManifest | None:
        return self._earlier

    def found_parts(self) -> FoundFiles:
        return self._found

    @cached_property
    def _found(self) -> FoundFiles:
        """A part with no stamp is written again."""
        sizes, parts = self.location.files(), self._live_parts()
        stale = self._log.without_zone() if parts else ()
        return {p: (sizes[p], None if p in stale else p) for p in parts if p in sizes}

    def _live_parts(self) -> FoundFiles:
        """A compaction takes parts out of the table, and leaves their rows."""
        parts = self._earlier.parts.values() if self._earlier else ()
        return {p.stamp: (p.size, p.stamp) for p in parts if p.stamp in self._log.live}

    def path_of(self, name: str, part: PartEntry) -> str:
        """A new part is named by its commit, so it never meets a file that some version reads."""
        own = f"abtt-{self._log.version + 1:06}-{digest(f'{name} {part.hash}'.encode())}.parquet"
        return part.stamp or posixpath.join(posixpath.dirname(name), own)

    def new_parts(self, result: StagedResult) -> dict[str, PartEntry]:
        written = result.contents.parts.items()
        return {name: replace(part, stamp=self.path_of(name, part)) for name, part in written}

    def following(self, seen: Destination) -> Destination:
        return seen

    def as_it_is_now(self) -> Self:
        return replace(self)

    def _read_record(self) -> Record | None:
        if not (earlier := self._earlier) or self.found_parts() != self._live_parts():
            return None
        # Only an update shares its table.
        return None if earlier.is_shared and "changes" not in earlier.record else earlier.record

    def refuse_unless_free(self, overwrite: bool, workspace: Workspace) -> None:
        place = self.location
        if not (table := self._log.table):
            is_file = place.exists() and not place.is_dir()
            if is_file or not all(map(_OWN_FILE.fullmatch, stored_files(place))):
                raise DestinationExistsError(
                    f"{place} exists and is not a Delta table",
                    "Choose another name. Even --overwrite does not replace it.",
                )
            return
        with self._log.asking():
            demand = next(unmet_demands(table), "")
        if demand.lower() == "the property delta.appendonly":
            remedy = "Unset that property, or choose another name."
            raise self._log.refusal(f"it has {demand}", remedy)
        if demand:
            raise self._log.refusal(f"it has {demand}")
        if not overwrite:
            raise not_this_jobs(place, self.record() is not None)

    def prepare(self, result: StagedResult, workspace: Workspace, spread: Spread) -> None:
        """The commit is tried before any part arrives, so that a refusal leaves none."""
        from deltalake import Schema

        log, contents, record, number = self._log, result.contents, result.record, time.time_ns()
        with log.asking():
            schema = Schema.from_arrow(contents.schema).to_json()
        is_shared = result.is_update and bool(self._earlier and self._earlier.is_shared)
        ours = self._live_parts().keys() if is_shared else log.live.keys()
        kept, new = {str(part.stamp) for part in result.kept.values()}, self.new_parts(result)
        staying, removed = kept | (log.live.keys() - ours), ours - kept
        if staying and (
            bare(json.loads(schema)) != bare(columns_of(log.table))
            or contents.partitions != log.table.metadata().partition_columns
        ):
            raise DestinationExistsError(
                f"the source's columns have changed, and {self.location} has rows that must stay",
                "To replace all its rows, run once with --overwrite and without --incremental.",
            )
        record["delta_version"] = log.version + 1
        if changes := record.get("changes"):  # with any files that a compaction made of our parts
            changes["removed"] = sorted({*changes["removed"], *removed})

        now, before = number // 1_000_000, self._last[1]
        last = json.loads(before.schema) if before else None
        # abtt reads a table's files by their times, so these keep the order of the rows.
        timed = enumerate(new.items(), now - len(new))
        actions = [
            self._commit_info(record, now, bool(removed)),
            *header_changes(log.table, json.loads(schema), contents.partitions, last, now),
            *log.removes(removed, now),
            *(_add(part, contents.values.get(name, {}), at) for at, (name, part) in timed),
            {"txn": {"appId": _APP, "version": number}},
        ]
        log.try_commit(actions, staying | {str(part.stamp) for part in new.values()})
        manifest = DeltaManifest({**result.kept, **new}, record, schema, is_shared)
        self._tried[f"{number}.json"] = manifest
        if result.staged.is_local:
            sync_tree(result.staged.path)

    def _commit_info(self, record: Record, now: int, removes: bool) -> Action:
        log, mode = self._log, "Overwrite" if removes else "Append"
        info = {"timestamp": now, "operation": "WRITE", "operationParameters": {"mode": mode}}
        properties = log.table.metadata().configuration if log.table else {}
        if properties.get("delta.enableInCommitTimestamps", "").lower() == "true":
            before = (log.actions_since(log.version - 1) or [{}])[0].get("commitInfo", {})
            info["inCommitTimestamp"] = max(now, before.get("inCommitTimestamp", 0) + 1)
        return {"commitInfo": info | {"engineInfo": _APP, _APP: _summary(record)}}

    def change(self, result: StagedResult) -> Change:
        new = self.new_parts(result).items()
        moves = [(result.staged / name, self.location / str(part.stamp)) for name, part in new]
        return Change(data=moves)

    def seal(self, result: StagedResult, at: Location, workspace: Workspace) -> None:
        name, manifest = self._tried.popitem()
        workspace.storage.write(at / _OWN / name, _MANIFESTS.encode(manifest))
        workspace.confirm_held()
        self._log.put_commit(workspace)
        with suppress(OSError, AbttError):  # an old manifest costs only its space
            older = set((at / _OWN).children()) - {name}
            workspace.storage.delete([at / _OWN / each for each in older])


def _changes_rows(action: Action) -> bool:
    """A compaction does not."""
    return any(action.get(kind, {}).get("dataChange") for kind in ("add", "remove"))


def _restores(action: Action) -> bool:
    path = unquote(action.get("add", {}).get("path", ""))
    is_ours_again = _changes_rows(action) and _OWN_FILE.fullmatch(path)
    return bool(is_ours_again) or action.get("commitInfo", {}).get("operation") == "RESTORE"


def _add(part: PartEntry, partition: dict[str, str | None], at: int) -> Action:
    file = {"path": spelled(str(part.stamp)), "size": part.size, "partitionValues": partition}
    stats = json.dumps({"numRecords": part.rows})
    return {"add": file | {"modificationTime": at, "dataChange": True, "stats": stats}}


def _summary(record: Record) -> Record:
    """What the table's history tells of a run."""
    source = record["sources"][0]
    return {
        "job": record["job"],
        "source": source["path"],
        "source_version": source.get("delta_version"),
        "transform": record["transform"],
    }
