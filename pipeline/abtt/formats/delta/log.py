"""A Delta table's log at one version, and the commit that follows it.

deltalake reads a local copy of the log, so it needs no storage options or credentials. We write the
commit, since its own spells paths anew and resets the protocol. It is tried on the copy, and then
put in place if no other has its number, as Delta's protocol asks.
"""

import json
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from abtt.errors import AbttError, DestinationExistsError, TemporaryError, printable, require
from abtt.formats.delta.read import copy_log, failures_as
from abtt.publish.workspace import Workspace
from abtt.storage import objects, system
from abtt.storage.location import Location
from abtt.storage.privacy import make_dirs

LOG = "_delta_log"
Action = dict[str, Any]
_IDENTIFYING = ("path", "deletionVector", "partitionValues", "size")


def spelled(path: str) -> str:
    """As deltalake spells a path when it removes the file, or else it would remove nothing."""
    return quote(path, safe="/=+!$&'(),:;@")


def _put_if_absent(file: Location, data: bytes, work: Workspace) -> bool:
    make_dirs(file.parent, work.widest)
    if not file.is_local:
        return file.write_if_absent(data)
    (whole := work.root / uuid.uuid4().hex).write_bytes(data, synced=True, mode=work.widest)
    try:
        os.link(whole.url, file.url)
    except FileExistsError:
        return False
    for folder in file.path.parents[:2]:
        system.sync(folder)
    return True


class DeltaLog:
    def __init__(self, root: Location) -> None:
        self._open = require("deltalake", "lake").DeltaTable
        self._root, self._folder = root, tempfile.TemporaryDirectory(prefix="abtt-")
        self._copy = Location.parse(self._folder.name)
        self.table: Any = None
        self.version = -1
        listed = objects.listing(root / LOG)
        names = [f"{LOG}/{n}" for n in listed if n[0].isalnum() or n.startswith("_sidecars/")]
        if not names:
            return
        try:
            copy_log(root, [*names, f"{LOG}/_last_checkpoint"], self._copy)
        except FileNotFoundError:  # that file is only a hint
            copy_log(root, names, self._copy)
        with self.asking():
            self.table = self._open(self._copy.url)
            self.version = self.table.version()

    def refusal(
        self, reason: object, remedy: str = "Choose another name."
    ) -> DestinationExistsError:
        detail = printable(str(reason).partition("\n")[0].replace(self._copy.url, str(self._root)))
        return DestinationExistsError(
            f"abtt cannot write to the Delta table {self._root} ({detail})", remedy
        )

    def asking(self) -> AbstractContextManager[None]:
        return failures_as(self.refusal)

    def _files_of(self, table: Any) -> list[tuple[str, int]]:
        with self.asking():
            files = pa.table(table.get_add_actions())
        paths = map(unquote, files["path"].to_pylist())
        return list(zip(paths, files["modification_time"].to_pylist(), strict=True))

    @cached_property
    def live(self) -> dict[str, int]:
        """The time of each of the table's files, by its path."""
        return dict(self._files_of(self.table)) if self.table else {}

    def _next(self, suffix: str = "json") -> str:
        return f"{LOG}/{self.version + 1:020}.{suffix}"

    def _after(self, actions: list[Action]) -> Any:
        """The table that a commit would leave."""
        (self._copy / LOG).make_dir()
        lines = "".join(f"{json.dumps(action)}\n" for action in actions)
        (self._copy / self._next()).path.write_bytes(lines.encode())
        with self.asking():
            return self._open(self._copy.url)

    @cached_property
    def _adds(self) -> list[Action]:
        """deltalake tells these in full only in a checkpoint, here that of an empty commit."""
        import pyarrow.parquet as pq

        table = self._after([{"commitInfo": {}}])
        checkpoint = (self._copy / self._next("checkpoint.parquet")).path
        with self.asking():
            table.create_checkpoint()
            columns = [f"add.{key}" for key in _IDENTIFYING]
            with pq.ParquetFile(checkpoint) as file:
                adds = file.read(columns)["add"].drop_null().to_pylist()
        for name in (self._next(), checkpoint, f"{LOG}/_last_checkpoint"):
            (self._copy.path / name).unlink()
        return [add | {"partitionValues": dict(add["partitionValues"])} for add in adds]

    def with_deleted_rows(self) -> set[str]:
        if "deletionVectors" not in (self.table.protocol().reader_features or ()):
            return set()
        return {unquote(add["path"]) for add in self._adds if add["deletionVector"]}

    def without_zone(self) -> set[str]:
        """The files of timestamp partitions that Spark reads in its own zone, as 0.3 wrote them."""
        with self.asking():
            times = {f.name for f in self.table.schema().fields if f.type.type == "timestamp"}
        keys = times.intersection(self.table.metadata().partition_columns)
        return {
            unquote(add["path"])
            for key in keys
            for add in self._adds
            if not (add["partitionValues"].get(key) or "Z").endswith("Z")
        }

    def removes(self, paths: Collection[str], now: int) -> Iterator[Action]:
        """One that differs from its `add` in path or deletion vector would remove nothing."""
        own = {"dataChange": True, "deletionTimestamp": now, "extendedFileMetadata": True}
        for add in self._adds if paths else ():
            if unquote(add["path"]) in paths:
                vector = {k: v for k, v in (add["deletionVector"] or {}).items() if v is not None}
                yield {"remove": add | own | {"deletionVector": vector or None}}

    def actions_since(self, version: int) -> list[Action] | None:
        """None if the log's clean-up has taken some."""
        later = (f"{LOG}/{number:020}.json" for number in range(version + 1, self.version + 1))
        files = (self._copy / n if (self._copy / n).exists() else self._root / n for n in later)
        with suppress(FileNotFoundError):
            lines = (line for file in files for line in file.read_bytes().splitlines())
            return [json.loads(line) for line in lines if line.strip()]
        return None

    def try_commit(self, actions: list[Action], intended: Collection[str]) -> None:
        """On the copy. A reader must find the intended files there, each of them once."""
        after = self._after(actions)
        if sorted(path for path, _ in self._files_of(after)) != sorted(intended):
            raise self.refusal("the commit would leave other files in it than it should")
        interval = after.metadata().configuration.get("delta.checkpointInterval", "100")
        is_plain = "v2Checkpoint" not in (after.protocol().reader_features or ())
        with suppress(AbttError), self.asking():  # a checkpoint only saves readers time
            if is_plain and (self.version + 2) % int(interval) == 0:
                after.create_checkpoint()

    def put_commit(self, work: Workspace) -> None:
        """The one that was tried, and any checkpoint of it."""
        commit, checkpoint = self._next(), self._next("checkpoint.parquet")
        if not _put_if_absent(self._root / commit, (self._copy / commit).read_bytes(), work):
            raise TemporaryError(
                f"another writer committed to {self._root} during the run, so this run did not",
                "Run the command again.",
            )
        if (self._copy / checkpoint).exists():
            with suppress(OSError, AbttError):
                for name in (checkpoint, f"{LOG}/_last_checkpoint"):
                    data = (self._copy / name).read_bytes()
                    (self._root / name).write_bytes(data, work.root, synced=True, mode=work.widest)
