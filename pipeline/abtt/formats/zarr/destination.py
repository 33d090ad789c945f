"""Our Zarr store as a destination. Its manifest lies in it, and says which job made it."""

from dataclasses import replace

from abtt.formats.zarr.read import is_zarr
from abtt.publish.changes import Spread
from abtt.publish.destination import Change, Destination, Record, StagedResult, stored_files
from abtt.publish.workspace import Workspace
from abtt.storage.digest import digest
from abtt.store.manifest import MANIFEST, MANIFESTS, METADATA, TRANSFORM, chunk_name, is_store
from abtt.store.npz import transform_to_bytes
from abtt.store.reader import Store

_MARKS = (*METADATA, MANIFEST)


class StoreDestination(Destination):
    """The contents of its result are a `Manifest`."""

    beside = None

    def _read_record(self) -> Record | None:
        store = Store(self.location) if is_store(self.location) else None
        return store.manifest.provenance if store and store.is_complete() else None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        place = self.location
        is_ours = is_zarr(place.children()) or is_store(place)
        return is_ours or not stored_files(place) or workspace.was_publishing()

    def prepare(self, result: StagedResult, workspace: Workspace, spread: Spread) -> None:
        if result.transform and TRANSFORM not in result.contents.files:  # its rows came mapped
            (result.staged / TRANSFORM).write_bytes(data := transform_to_bytes(result.transform))
            result.contents.files[TRANSFORM] = digest(data)
        manifest = replace(result.contents, provenance=result.record)
        (result.staged / MANIFEST).write_bytes(MANIFESTS.encode(manifest), result.staged.parent)

    def change(self, result: StagedResult) -> Change:
        manifest, old = result.contents, set(stored_files(self.location))
        chunks = map(chunk_name, range(len(manifest.chunks)))
        data = [name for name in (*chunks, *manifest.files) if name not in _MARKS]
        removed = [name for name in _MARKS[::-1] if name in old] + sorted(old - {*data, *_MARKS})
        places = [self.location / name for name in removed]
        return Change(places, self.moves(result, data), self.moves(result, _MARKS))
