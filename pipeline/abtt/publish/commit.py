"""Puts a finished result in its place: in one step if it can, or else file by file."""

from contextlib import nullcontext, suppress

from abtt.errors import redacted_url
from abtt.publish.changes import Spread
from abtt.publish.destination import Destination, StagedResult
from abtt.publish.kept import transform_id_in
from abtt.publish.links import Links, has_hard_links, share
from abtt.publish.workspace import Workspace, receipt_of
from abtt.storage import system
from abtt.storage.disk import sync_tree
from abtt.storage.privacy import give_permissions_of, narrow
from abtt.storage.system import sync
from abtt.storage.together import together


def publish(
    dest: Destination,
    result: StagedResult,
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
    for file in dest.files_at(result.staged) if dest.location.is_local else ():
        narrow([file.path, *file.path.rglob("*")], workspace.widest)
    links = None
    if renames := dest.location.is_local and dest.replaces:
        if result.kept and dest.in_place:
            renames = has_hard_links(workspace.root)
        if result.kept and renames:
            (links := Links(dest.location)).begin(result.kept, workspace)
            for name in result.kept:
                share((dest.location / name, result.staged / name))
        _make_ready(dest, result)
    kept, place = dest.beside, (seen or dest).location
    with kept.changing_to(result.transform, workspace, place) if kept else nullcontext():
        if renames:
            _rename(dest, result, workspace)
        else:
            _change(dest, result, workspace, spread)
    if links:
        with suppress(OSError):  # the result is committed, and this only saves its readers time
            workspace.replaced.remove()
            links.end(workspace)


def finish_publishing(dest: Destination, workspace: Workspace) -> None:
    """What a run has left undone, if it was killed after its commit."""
    if dest.beside and (record := dest.record()):
        dest.beside.settle(transform_id_in(record), workspace)
        if dest.location.is_local:
            workspace.drop_work()
            with suppress(OSError):
                Links(dest.location).end(workspace, checks=True)


def _change(dest: Destination, result: StagedResult, workspace: Workspace, spread: Spread) -> None:
    change = dest.change(result)
    workspace.mark_publishing(result.record.get("job", ""))
    workspace.storage.delete(change.removed)
    workspace.storage.move(change.data, spread)
    workspace.storage.move(change.marks)
    dest.seal(result, dest.location, workspace)


def _make_ready(dest: Destination, result: StagedResult) -> None:
    old_files = dest.files_at(dest.location)
    for new, old in zip(dest.files_at(result.staged), old_files, strict=True):
        if old.path.exists() and old.path.is_dir() == new.path.is_dir():
            give_permissions_of(old.path, new.path)
        sync_tree(new.path)
    # Before anything there changes, so that a refusal leaves the old result as it was.
    system.refuse_if_open(file.path for file in (*old_files, receipt_of(dest.location)))


def _rename(dest: Destination, result: StagedResult, workspace: Workspace) -> None:
    place, is_folder = dest.location, result.staged.is_dir()
    if dest.sidecars or is_folder:
        workspace.mark_publishing(result.record.get("job", ""))
    workspace.set_receipt_aside()
    dest.seal(result, result.staged, workspace)
    if is_folder and place.exists():
        workspace.swap_in(result.staged)
        return
    if dest.sidecars:  # an old table must never meet new words beside it
        workspace.replaced.remove()
        with suppress(FileNotFoundError):
            system.replace(place.url, workspace.replaced.url)
    pairs = zip(dest.files_at(result.staged), dest.files_at(place), strict=True)
    for source, target in reversed(list(pairs)):
        system.replace(source.url, target.url)
        sync(target.path.parent)
