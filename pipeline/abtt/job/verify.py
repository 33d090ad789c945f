"""Checks a store against its manifest."""

from typing import Any

from abtt.errors import InputError
from abtt.files.location import Location
from abtt.formats.folders.pointer import newest
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.passes.plan import Workload
from abtt.passes.scheduler import open_runner
from abtt.passes.verify import find_dataset_problems, find_problems
from abtt.publish.dataset import DatasetDestination
from abtt.publish.delta import DeltaDestination
from abtt.publish.delta_log import LOG
from abtt.publish.destination import receipt_of
from abtt.sources.input import reading_of
from abtt.sources.source import StoreSource
from abtt.store.manifest import RESTORE, is_store
from abtt.store.reader import Store

_SHOWN_PROBLEMS = 20
_INSPECT = "To check that its rows can be read, use abtt inspect."


def _folder_at(location: Location) -> DatasetDestination:
    is_delta = location.is_dir() and (location / LOG).exists()
    return (DeltaDestination if is_delta else DatasetDestination)(location)


def verify(location: Location, options: Options) -> dict[str, Any]:
    location = newest(location)
    with reading_of(location):
        if is_store(location):
            store = Store(location)
            source = StoreSource(store, options)
            with open_runner(source.workload(False), options, Monitor()) as runner:
                source.load(None, runner, None)
                problems = find_problems(store, runner)
            shape = store.manifest.rows, store.manifest.dim, len(store.manifest.chunks)
        elif location.exists() and (manifest := (dest := _folder_at(location)).manifest()):
            if (
                not dest.replaces
                and dest.record()
                and len(dest.found_parts()) < len(manifest.parts)
            ):
                raise InputError(
                    f"{location} was compacted, so abtt has no hashes of its files", _INSPECT
                )
            with open_runner(Workload(1, takes_moments=False), options, Monitor()) as runner:
                runner.check_storage(None, [receipt_of(location)] if dest.replaces else [])
                problems = find_dataset_problems(dest, manifest, runner)
            record = manifest.record
            shape = record["words"], record["output_dimensions"], len(manifest.parts)
        elif isinstance(_folder_at(location), DeltaDestination):
            raise InputError(f"another writer has made or changed {location}", _INSPECT)
        elif location.exists() and not location.is_dir():
            raise InputError(
                f"{location} is not an abtt store or data set, but a single file",
                "Only a folder has a manifest to check against. To check that a file's rows "
                "can be read, use abtt inspect.",
            )
        else:
            problem = "is not an abtt store or data set" if location.exists() else "was not found"
            raise InputError(
                f"{location} {problem}",
                f"Give a folder that abtt wrote. A data set needs its {receipt_of(location).name}.",
            )
        if problems:
            listed = "".join(f"\n  {problem}" for problem in problems[:_SHOWN_PROBLEMS])
            raise InputError(f"{location} has {len(problems):,} fault(s):{listed}", RESTORE)
    counts = dict(zip(("words", "dimensions", "chunks"), shape, strict=True))
    return {"status": "ok", "store": str(location), **counts}
