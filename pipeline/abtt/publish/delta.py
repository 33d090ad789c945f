"""A Delta table as a destination. A run is one commit, on the version that the run began with.

Its manifest lies in `_abtt`, which VACUUM leaves alone. That is written first, and counts once the
commit names it by a transaction number, which outlasts the log's older files.
"""

import posixpath
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from abtt.errors import AbttError, DestinationExistsError
from abtt.files.digest import digest
from abtt.files.disk import sync_tree
from abtt.files.location import Location
from abtt.formats.versioned import JsonFormat
from abtt.publish.dataset import DatasetDestination, DatasetManifest, Found, PartEntry
from abtt.publish.delta_log import DeltaLog
from abtt.publish.destination import (
    Change,
    Destination,
    Record,
    Result,
    not_this_jobs,
    stored_files,
)
from abtt.publish.storage import Spread
from abtt.publish.workspace import Workspace

_APP, _OWN = "abtt", "_abtt"
_OWN_FILE = re.compile(rf"{_OWN}/.*|(.*/)?abtt-[0-9]+-[0-9a-f]+\.parquet")
# Table properties that ask more of a writer than we do.
_RULES = re.compile(r"delta\.(constraints\..*|appendOnly=true|columnMapping\.mode=(name|id))")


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
    def _earlier(self) -> DeltaManifest | None:
        """None once another writer has changed rows or columns, or mixed its rows with ours."""
        log = self._log
        if not log.table or not (number := log.table.transaction_version(_APP)):
            return None
        with suppress(FileNotFoundError):  # the log no longer tells what has happened since
            if manifest := _MANIFESTS.read(self.location / _OWN / f"{number}.json"):
                since = set(log.data_changes_since(manifest.record["delta_version"]))
                is_shared = manifest.is_shared or "add" in since
                is_mixed = is_shared and not log.live >= {p.stamp for p in manifest.parts.values()}
                has_own_columns = log.table.schema().to_json() == manifest.schema
                if has_own_columns and not is_mixed and "remove" not in since:
                    return replace(manifest, is_shared=is_shared)
        return None

    def manifest(self) -> DeltaManifest | None:
        return self._earlier

    def found_parts(self) -> Found:
        sizes = self.location.files()
        return {path: (sizes[path], path) for path in self._live_parts() if path in sizes}

    def _live_parts(self) -> Found:
        """A compaction takes parts out of the table, and leaves their rows."""
        parts = self._earlier.parts.values() if self._earlier else ()
        return {p.stamp: (p.size, p.stamp) for p in parts if p.stamp in self._log.live}

    def path_of(self, name: str, part: PartEntry) -> str:
        """A new part is named by its commit, so it never meets a file that some version reads."""
        own = f"abtt-{self._log.version + 1:06}-{digest(f'{name} {part.hash}'.encode())}.parquet"
        return part.stamp or posixpath.join(posixpath.dirname(name), own)

    def new_parts(self, result: Result) -> dict[str, PartEntry]:
        written = result.contents.parts.items()
        return {name: replace(part, stamp=self.path_of(name, part)) for name, part in written}

    def following(self, seen: Destination) -> Destination:
        return seen

    def as_it_is_now(self) -> Self:
        return replace(self)

    def _read_record(self) -> Record | None:
        is_whole = self._earlier and self.found_parts() == self._live_parts()
        return self._earlier.record if self._earlier and is_whole else None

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
        for key, value in table.metadata().configuration.items():
            if _RULES.fullmatch(f"{key}={value}"):
                raise self._log.refusal(f"it has the property {key}")
        if not overwrite:
            raise not_this_jobs(place, self.record() is not None)

    def _spares_other_rows(self, result: Result) -> bool:
        return result.is_update and bool(self._earlier and self._earlier.is_shared)

    def prepare(self, result: Result, workspace: Workspace, spread: Spread) -> None:
        has_rows_that_stay = result.kept or self._spares_other_rows(result)
        if has_rows_that_stay and not self._log.has_columns(
            result.contents.schema, result.contents.partitions
        ):
            raise DestinationExistsError(
                f"the source's columns have changed, and {self.location} has rows that must stay",
                "To replace all its rows, run once with --overwrite and without --incremental.",
            )
        if result.staged.is_local:
            sync_tree(result.staged.path)

    def change(self, result: Result) -> Change:
        new = self.new_parts(result).items()
        moves = [(result.staged / name, self.location / str(part.stamp)) for name, part in new]
        return Change(data=moves)

    def seal(self, result: Result, at: Location, workspace: Workspace) -> None:
        import deltalake
        from deltalake import transaction

        log, contents, record, number = self._log, result.contents, result.record, time.time_ns()
        schema, new = deltalake.Schema.from_arrow(contents.schema), self.new_parts(result)
        is_shared = self._spares_other_rows(result)
        ours = self._live_parts().keys() if is_shared else log.live
        removed = sorted(ours - {part.stamp for part in result.kept.values()})

        record["delta_version"] = log.version + 1
        if changes := record.get("changes"):  # with any files that a compaction made of our parts
            changes["removed"] = sorted({*changes["removed"], *removed})
        manifest = DeltaManifest({**result.kept, **new}, record, schema.to_json(), is_shared)
        workspace.storage.write(at / _OWN / f"{number}.json", _MANIFESTS.encode(manifest))

        now = number // 1_000_000
        # abtt reads a table's files by their times, so these keep the order of the rows.
        actions: list[Any] = [
            transaction.AddAction(
                str(part.stamp),
                part.size,
                contents.values.get(name, {}),
                time,
                data_change=True,
                stats=f'{{"numRecords":{part.rows}}}',
            )
            for time, (name, part) in enumerate(new.items(), now - len(new))
        ]
        properties = transaction.CommitProperties(
            {_APP: _summary(record)}, app_transactions=[transaction.Transaction(_APP, number)]
        )
        try:
            if log.has_columns(contents.schema, contents.partitions):
                actions += (transaction.RemoveAction(path, True, now) for path in removed)
                log.table.create_write_transaction(
                    actions, "append", schema, contents.partitions, commit_properties=properties
                )
            else:
                old = log.table and log.table.metadata()
                transaction.create_table_with_add_actions(
                    log.copy.url,
                    schema,
                    actions,
                    "overwrite",
                    contents.partitions,
                    *((old.name, old.description, old.configuration) if old else ()),
                    commit_properties=properties,
                )
        except Exception as error:  # deltalake raises plain Exceptions too
            raise log.refusal(error) from None
        workspace.confirm_held()
        log.put_commit(workspace)
        with suppress(OSError, AbttError):  # an old manifest costs only its space
            older = set((at / _OWN).children()) - {f"{number}.json"}
            workspace.storage.delete([at / _OWN / name for name in older])


def _summary(record: Record) -> Record:
    """What the table's history tells of a run."""
    source = record["sources"][0]
    return {
        "job": record["job"],
        "source": source["path"],
        "source_version": source.get("delta_version"),
        "transform": record["transform"],
    }
