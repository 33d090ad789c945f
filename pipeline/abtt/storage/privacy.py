"""Permissions on a disk. What is made from a table is no more open than that table."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from abtt.storage.location import Location
from abtt.storage.tree import Tree, is_hidden

OPEN = 0o777  # only the umask narrows it


def _paths_of(table: Location) -> Iterator[str]:
    if not (tree := Tree.of(table)):
        yield table.url
        return
    names = [name for name in tree.listing().files if tree.takes(name) and not is_hidden(name)]
    parents = map(Path, set(map(os.path.dirname, names)))
    folders = {str(folder) for parent in parents for folder in (parent, *parent.parents)}
    yield from (os.path.join(tree.root.url, name) for name in (*names, *folders))


def _group_of_new(place: Path) -> int:
    folder = next(filter(Path.exists, place.parents)).stat()
    if sys.platform == "linux" and not folder.st_mode & stat.S_ISGID:
        return os.getegid()
    return folder.st_gid


def widest_mode(tables: Iterable[Location], place: Location) -> int:
    """The most that may be allowed at `place`. Its owner may always do everything."""
    mode, group = OPEN, _group_of_new(place.path) if place.is_local else None
    for table in (table for table in tables if table.is_local):
        with suppress(FileNotFoundError, NotADirectoryError):
            for status in map(os.stat, _paths_of(table)):
                own = status.st_mode
                if stat.S_ISDIR(own):  # its files cannot be read without entering it
                    own &= 0o333 | (own & 0o111) << 2
                else:  # whoever may read it may enter a folder that is made of it
                    own |= (own & 0o444) >> 2
                if status.st_gid != group:  # the members of ours are strangers to it
                    own &= 0o707 | (own & 0o7) << 3
                mode &= own | 0o700
    return mode


def narrow(paths: Iterable[Path], widest: int) -> None:
    for path in paths if widest != OPEN else ():
        if (mode := stat.S_IMODE(path.stat().st_mode)) & OPEN & ~widest:
            with suppress(PermissionError):  # another user's, or on a disk that has no modes
                path.chmod(mode & (widest | ~OPEN))


def make_dirs(folder: Location, widest: int) -> None:
    """`mkdir` would give its mode to the last folder alone."""
    if not folder.is_local:
        folder.make_dir()
    elif not folder.is_dir():
        make_dirs(folder.parent, widest)
        folder.path.mkdir(widest, exist_ok=True)


def give_permissions_of(old: Path, new: Path) -> None:
    """To a file, or to a folder and all in it. A private result must stay private."""
    for is_kind in (Path.is_file, Path.is_dir) if old.is_dir() else ():
        if sample := next(filter(is_kind, old.rglob("*")), None):
            for path in filter(is_kind, new.rglob("*")):
                same = old / path.relative_to(new)
                _take_over(same if is_kind(same) else sample, path)
    _take_over(old, new)


def _take_over(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown") and status.st_gid != new.stat().st_gid:
        with suppress(PermissionError):
            os.chown(new, -1, status.st_gid)
    if status.st_mode != new.stat().st_mode:
        new.chmod(stat.S_IMODE(status.st_mode))
