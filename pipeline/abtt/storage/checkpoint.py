"""Finished work that a later run can trust.

A task's files are not synced as they are written. Its result lists their hashes instead, and a
later run checks them, so that even a power cut costs only the work that it damaged.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from abtt.storage.digest import HashedRange, HashingWriter
from abtt.storage.location import Location


@dataclass(frozen=True)
class Done:
    """A task's result. A subclass adds typed fields, which are saved with it as JSON."""

    written: list[HashedRange]
    reused: bool = field(default=False, kw_only=True)


D = TypeVar("D", bound=Done)


def checkpointed(folder: Location, name: str, kind: type[D], work: Callable[[], D]) -> D:
    if not folder.began_empty and (done := intact_result(folder, name, kind)):
        return done
    save_result(folder, name, done := work())
    return done


def intact_result(folder: Location, name: str, kind: type[D]) -> D | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        done = msgspec.json.decode((folder / f"{name}.json").read_bytes(), type=kind)
        if all(written.is_intact(folder) for written in done.written):
            return replace(done, reused=True)
    return None


def save_result(folder: Location, name: str, done: Done) -> None:
    (folder / f"{name}.json").write_bytes(msgspec.json.encode(done))


def write_file(folder: Location, name: str, *buffers: Any) -> HashedRange:
    with (folder / name).create(staging=folder) as file:
        out = HashingWriter(file)
        for buffer in buffers:
            out.write(buffer)
    return out.cut(name)
