"""Puts a finished result in its place: by one rename if it can, or else file by file."""

import os
import stat
from contextlib import nullcontext, suppress
from pathlib import Path

from abtt.errors import redacted_url
from abtt.files import system
from abtt.files.disk import sync_tree
from abtt.files.system import sync
from abtt.files.together import together
from abtt.publish.destination import Destination, Result, receipt_of
from abtt.publish.kept import transform_id_in
from abtt.publish.storage import Spread
from abtt.publish.workspace import Workspace


def publish(
    dest: Destination,
    result: Result,
    workspace: Workspace,
    spread: Spread = together,
    seen: Destination | None = None,
) -> None:
    """`seen` is the destination as it was a moment ago, which spares requests."""
    workspace.confirm_held()
    if named := result.record.get("transform"):
        named["kept"] = result.transform and redacted_url(str(dest.place_of_transform(result)))
        named["path"] = named["path"] or named["kept"]
    dest.prepare(result, workspace, spread)
    if is_local := dest.location.is_local and dest.replaces:
        _make_ready(dest, result)
    kept, place = dest.beside, (seen or dest).location
    with kept.changing_to(result.transform, workspace, place) if kept else nullcontext():
        if is_local and not result.kept:
            _rename(dest, result, workspace)
        else:
            _change(dest, result, workspace, spread)


def finish_publishing(dest: Destination, workspace: Workspace) -> None:
    """What a run has left undone, if it was killed after its commit."""
    if dest.beside and (record := dest.record()):
        dest.beside.settle(transform_id_in(record), workspace)


def _change(dest: Destination, result: Result, workspace: Workspace, spread: Spread) -> None:
    change = dest.change(result)
    workspace.mark_publishing(result.record.get("job", ""))
    workspace.storage.delete(change.removed)
    workspace.storage.move(change.data, spread)
    workspace.storage.move(change.marks)
    dest.seal(result, dest.location, workspace)


def _make_ready(dest: Destination, result: Result) -> None:
    old_files = dest.files_at(dest.location)
    for new, old in zip(dest.files_at(result.staged), old_files, strict=True):
        if old.path.exists() and old.path.is_dir() == new.path.is_dir():
            _give_permissions_of(old.path, new.path)
        sync_tree(new.path)
    # Before anything there changes, so that a refusal leaves the old result as it was.
    system.refuse_if_open(file.path for file in (*old_files, receipt_of(dest.location)))


def _rename(dest: Destination, result: Result, workspace: Workspace) -> None:
    """No rename replaces a folder, and an old table must never meet new words beside it."""
    if dest.sidecars or result.staged.is_dir():
        workspace.mark_publishing(result.record.get("job", ""))
        (aside := workspace.root / "replaced").remove()
        with suppress(FileNotFoundError):
            system.replace(dest.location.url, aside.url)
    dest.seal(result, result.staged, workspace)
    pairs = zip(dest.files_at(result.staged), dest.files_at(dest.location), strict=True)
    for source, target in reversed(list(pairs)):
        system.replace(source.url, target.url)
        sync(target.path.parent)


def _give_permissions_of(old: Path, new: Path) -> None:
    """To a file, or to a folder and the files in it. A private result must stay private."""
    status = old.stat()
    if old.is_dir() and (sample := next(filter(Path.is_file, old.rglob("*")), None)):
        for file in filter(Path.is_file, new.rglob("*")):
            _give_permissions_of(sample, file)
    if hasattr(os, "chown") and status.st_gid != new.stat().st_gid:
        with suppress(PermissionError):
            os.chown(new, -1, status.st_gid)
    new.chmod(stat.S_IMODE(status.st_mode))
