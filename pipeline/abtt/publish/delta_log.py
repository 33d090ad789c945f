"""A Delta table's log at one version, and the commit that follows it.

deltalake works on a local copy of the log, so it needs no storage options or credentials. The file
that it writes there is then put in place if no other has its number, as Delta's protocol asks.
"""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from abtt.errors import AbttError, DestinationExistsError, TemporaryError, printable, require
from abtt.files import objects, system
from abtt.files.location import Location
from abtt.files.privacy import make_dirs
from abtt.formats.folders.delta import copy_log
from abtt.publish.workspace import Workspace

LOG = "_delta_log"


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
        deltalake = require("deltalake", "lake")
        self._root, self._folder = root, tempfile.TemporaryDirectory(prefix="abtt-")
        self.copy = Location.parse(self._folder.name)
        self.table: Any = None
        self.version = -1
        self.live: set[str] = set()  # the paths of the table's files
        names = [f"{LOG}/{name}" for name in objects.listing(root / LOG) if name[0].isalnum()]
        if not names:
            return
        if (root / LOG / "_last_checkpoint").exists():
            names.append(f"{LOG}/_last_checkpoint")
        copy_log(root, names, self.copy)
        try:
            self.table = deltalake.DeltaTable(self.copy.url)
            self.version = self.table.version()
            self.live = set(
                map(unquote, pa.table(self.table.get_add_actions())["path"].to_pylist())
            )
        except Exception as error:  # deltalake raises plain Exceptions too
            raise self.refusal(error) from None

    def refusal(self, reason: object) -> DestinationExistsError:
        detail = printable(str(reason).partition("\n")[0].replace(self.copy.url, str(self._root)))
        return DestinationExistsError(
            f"abtt cannot write to the Delta table {self._root} ({detail})", "Choose another name."
        )

    def has_columns(self, schema: pa.Schema, partitions: list[str]) -> bool:
        from deltalake import Schema

        return bool(self.table) and (
            self.table.schema().to_json() == Schema.from_arrow(schema).to_json()
            and self.table.metadata().partition_columns == partitions
        )

    def data_changes_since(self, version: int) -> Iterator[str]:
        """Each "add" and "remove" of rows. A compaction makes none."""
        for later in range(version + 1, self.version + 1):
            for line in (self._root / LOG / f"{later:020}.json").read_bytes().splitlines():
                action = json.loads(line)
                yield from (k for k in ("add", "remove") if action.get(k, {}).get("dataChange"))

    def put_commit(self, work: Workspace) -> None:
        """The one that deltalake has added to the copy, and any checkpoint that it made of it."""
        number, own, log = f"{self.version + 1:020}", self.copy / LOG, self._root / LOG
        if not _put_if_absent(log / f"{number}.json", (own / f"{number}.json").read_bytes(), work):
            raise TemporaryError(
                f"another writer committed to {self._root} during the run, so this run did not",
                "Run the command again.",
            )
        if (own / (checkpoint := f"{number}.checkpoint.parquet")).exists():
            with suppress(OSError, AbttError):  # it only saves readers time
                for name in (checkpoint, "_last_checkpoint"):
                    data = (own / name).read_bytes()
                    (log / name).write_bytes(data, work.root, synced=True, mode=work.widest)
