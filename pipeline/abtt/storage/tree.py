"""The files that a source stands for when it is a folder or a glob, seen through links."""

import os
import posixpath
import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from abtt.storage import system
from abtt.storage.fingerprints import local_fingerprint, remote_fingerprint
from abtt.storage.location import Location

_WILDCARD = re.compile(r"[*?]|^[^\[]*\[.+\]")


def is_hidden(name: str) -> bool:
    """As Hadoop has it, except that a partition such as _day=1 is data."""
    *folders, file = name.split("/")
    plain = (step for step in folders if not (step.startswith("_") and "=" in step))
    return any(step.startswith((".", "_")) for step in (*plain, file))


@lru_cache(4096)  # or else each further ** would multiply the work
def _matches(pattern: tuple[str, ...], steps: tuple[str, ...], partly: bool) -> bool:
    if not pattern or not steps:
        return not pattern or partly
    if pattern[0] == "**":
        return _matches(pattern[1:], steps, partly) or _matches(pattern, steps[1:], partly)
    return fnmatchcase(steps[0], pattern[0]) and _matches(pattern[1:], steps[1:], partly)


@dataclass
class Listing:
    """Everything is named by its path below the root."""

    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # with their fingerprints
    links: list[str] = field(default_factory=list)  # those that were followed
    repeats: list[str] = field(default_factory=list)  # loops, and second ways to one folder
    unreadable: dict[str, str] = field(default_factory=dict)  # with the reason


@dataclass(frozen=True)
class Tree:
    """A folder, or what a pattern matches in it. A folder that matches is taken whole."""

    root: Location
    pattern: tuple[str, ...] = ()

    @classmethod
    def of_glob(cls, location: Location) -> "Tree | None":
        """None unless it is a glob. A name that exists as it is written is never a pattern."""
        if location.is_http or "::" in location.url:
            return None
        steps = location.url.split("/")
        for index in range(0 if location.is_local else 3, len(steps)):
            so_far = replace(location, url="/".join(steps[: index + 1]))
            if _WILDCARD.search(steps[index]) and not so_far.exists():
                return cls(so_far.parent, tuple(steps[index:]))
        return None

    @classmethod
    def of(cls, location: Location) -> "Tree | None":
        return cls.of_glob(location) or (cls(location) if location.is_dir() else None)

    def takes(self, name: str) -> bool:
        return _matches(self.pattern, tuple(name.split("/")), partly=False)

    def may_take_from(self, folder: str) -> bool:
        return _matches(self.pattern, tuple(folder.split("/")), partly=True)

    def listing(self, also: Collection[str] = ()) -> Listing:
        """At least the files that it takes, and those of folders named in `also` on the way."""
        if self.root.is_local:
            return self._walk(also)
        with self.root.asking() as (fs, path):
            found = fs.find(path, detail=True)
        return Listing(
            {
                posixpath.relpath(name, path): remote_fingerprint(info)
                for name, info in sorted(found.items())  # a directory bucket lists in no order
                if info["size"] or not name.endswith("/")  # S3's marker of a folder
            }
        )

    def _walk(self, also: Collection[str]) -> Listing:
        found, seen, real_root = Listing(), set[Path](), self.root.path.resolve()
        waiting = deque([""])
        while waiting:
            folder = waiting.popleft()
            real = (self.root.path / folder).resolve()
            if folder and (real in seen or real_root.is_relative_to(real)):
                found.repeats.append(folder)
                continue
            if not is_hidden(f"{folder}/"):
                seen.add(real)
            try:
                entries = sorted(os.scandir(self.root.path / folder), key=lambda e: e.name)
            except OSError as error:
                if not folder:
                    raise
                found.unreadable[folder] = str(error.strerror)
                continue
            for entry in entries:
                name = posixpath.join(folder, entry.name)
                if self.may_take_from(name) or any(step in also for step in name.split("/")):
                    _visit(entry, name, found, waiting)
        found.links = [name for name in found.links if name not in found.repeats]
        return found

    def is_changed_by(self, target: Location) -> bool:
        """Whether writing there would replace one of its files, or add one."""
        if target.contains(self.root):
            return True
        if self.root.contains(target):
            steps = [target]
            while not steps[-1].parent.contains(self.root):
                steps.append(steps[-1].parent)
                if len(steps) > target.url.count("/"):  # it leads there through a link
                    return True
            if self.may_take_from("/".join(map(_name_on_disk, reversed(steps)))):
                return True
        links = self.listing().links if self.root.is_local and target.is_local else []
        return any(_overlap(self.root / name, target) for name in links)


def _visit(entry: os.DirEntry[str], name: str, found: Listing, waiting: deque[str]) -> None:
    """A linked folder waits until last, so that a folder goes by its own name if it has one."""
    try:
        fingerprint = local_fingerprint(entry.path)
    except OSError as error:
        found.unreadable[name] = str(error.strerror)
        return
    is_link = system.is_link(entry.path)
    if is_link and not is_hidden(f"{name}/"):
        found.links.append(name)
    if entry.is_file():
        found.files[name] = fingerprint
    elif not entry.is_dir():
        found.unreadable[name] = "it is a pipe or a device"
    elif not is_link:
        waiting.appendleft(name)
    elif not is_hidden(f"{posixpath.dirname(name)}/"):
        waiting.append(name)


def _name_on_disk(place: Location) -> str:
    """A disk that ignores letter case opens a file by names that a pattern would not match."""
    if not (place.is_local and place.exists()) or place.name in (names := place.parent.children()):
        return place.name
    status = place.path.lstat()
    same = (name for name in names if os.path.samestat((place.parent / name).path.lstat(), status))
    return next(same, place.name)


def _overlap(one: Location, other: Location) -> bool:
    return one.contains(other) or other.contains(one)


def would_change(source: Location, target: Location) -> bool:
    """Whether writing `target` would change a source, be it a file, a folder or a glob."""
    if _overlap(source, target):
        return True
    tree = Tree.of(source) if source.is_local else Tree.of_glob(source)
    return tree is not None and tree.is_changed_by(target)
