"""A model's folder as a result. A data set's manifest lies beside it, and nothing of ours in it."""

from abtt.files.location import Location
from abtt.publish.commit import Record, receipt_of, stored_files
from abtt.publish.dataset import DatasetDestination, manifest_of, parts_in, staged_manifest
from abtt.publish.fence import Spread
from abtt.publish.workspace import Workspace


def _makes_loadable(name: str) -> bool:
    """A library would load a folder that lacks some of its other files, and say nothing."""
    return name == "config.cfg" or name.endswith(".safetensors")


class ModelFolderDestination(DatasetDestination):
    kind = "a model that abtt wrote"

    def _read_record(self) -> Record | None:
        if not (manifest := manifest_of(self.location)):
            return None
        listed = {name: (part.size, part.stamp) for name, part in manifest.parts.items()}
        return manifest.record if listed == parts_in(self.location) else None

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """An object store cannot rename. What makes a model loadable goes first and comes last."""
        place, receipt, fence = self.location, receipt_of(self.location), workspace.fence
        if place.is_local:
            super().publish(staged, workspace, record, spread)
            return
        manifest = staged_manifest(staged)
        workspace.mark_publishing()
        old = sorted(stored_files(place), key=_makes_loadable, reverse=True)
        fence.delete([*filter(Location.exists, [receipt]), *(place / name for name in old)])
        for comes_last in (False, True):
            names = (name for name in manifest.parts if _makes_loadable(name) == comes_last)
            fence.copy([(staged / name, place / name) for name in names], spread)
        fence.write(receipt, manifest.stamped(place).to_bytes())
