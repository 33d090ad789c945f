"""What makes two runs the same job."""

import json
import platform
import uuid
from functools import cache
from importlib import metadata
from typing import Any

from abtt.errors import ChangedInputError, redacted_url
from abtt.maths.affine import AffineMap
from abtt.options import METHOD, RESULT_SETTINGS, SIDE_INPUTS, Options
from abtt.sources.files import FileInput
from abtt.sources.input import Fingerprint, Input
from abtt.storage.digest import digest
from abtt.storage.location import Location
from abtt.store.npz import transform_id
from abtt.version import __version__


def key_of(*facts: Any) -> str:
    return digest(json.dumps(facts, sort_keys=True).encode())


_version_of = cache(metadata.version)


def versions() -> dict[str, str]:
    libraries = {name: _version_of(name) for name in ("dask", "numpy", "pyarrow", "zarr")}
    return {"abtt": __version__, "python": platform.python_version(), **libraries}


class Identity:
    """A job is its command, its settings, and the content of its inputs."""

    def __init__(self, command: str, sources: list[Input], options: Options) -> None:
        self.sources = sources
        self.inputs = sources + [FileInput(Location.parse(path)) for path in options.side_files]
        self.prints = [each.fingerprint for each in self.inputs]
        self.settings = {
            key: redacted_url(str(value)) if key in SIDE_INPUTS else value
            for key, value in options.changed(RESULT_SETTINGS).items()
        }
        # Side inputs count by their content, and by their role, not by their path.
        self._roles = {key: key in SIDE_INPUTS or value for key, value in self.settings.items()}
        if isinstance(options.fitting.transform, AffineMap):  # no file's fingerprint stands for it
            self._roles["transform"] = transform_id(options.fitting.transform)
        self.command = command
        self.key = self._key_for(self.prints if sources else [])
        # The transform is compared by its own id, so that a fitted one can be frozen later.
        shaping = set(self._roles) - {*METHOD, "transform", "refit"}
        self.recipe = key_of({key: self._roles[key] for key in shaping})

    def _key_for(self, prints: list[Fingerprint]) -> str:
        """The same for two runs only if the result of one can stand for the other's."""
        known = bool(prints) and all(found["version"] for found in prints)
        return key_of(self.command, prints, self._roles) if known else uuid.uuid4().hex

    def refuse_changed_inputs(self) -> None:
        for each in self.inputs:
            if each.has_changed():
                raise ChangedInputError(
                    f"{each.name} changed while it was in use", "Run again once it is complete."
                )
