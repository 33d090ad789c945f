"""Reads a whole result, and lists where it differs from its manifest or its receipt."""

from functools import partial
from typing import Any

from abtt.engine.monitor import Monitor
from abtt.engine.plan import Workload
from abtt.engine.runner import interruptible
from abtt.engine.scheduler import open_runner
from abtt.errors import InputError
from abtt.formats.delta.destination import DeltaDestination, DeltaManifest
from abtt.formats.tabular.columns import VECTOR
from abtt.jobs.session import open_session
from abtt.options import Options
from abtt.options.records import ReadingOptions, ResourceOptions
from abtt.publish.dataset import DatasetDestination, DatasetManifest, PartEntry
from abtt.publish.destination import Record
from abtt.publish.kept import transform_id_in
from abtt.publish.workspace import receipt_of
from abtt.sources.files import reading_of
from abtt.sources.results import file_at, folder_at
from abtt.sources.source import StoreSource
from abtt.storage.digest import HashedRange
from abtt.storage.location import Location
from abtt.store.manifest import RESTORE, is_store
from abtt.store.npz import load_map, transform_id
from abtt.store.pointer import newest
from abtt.store.reader import Store
from abtt.table.request import VECTORS_ONLY, Request
from abtt.table.table import Table

_SHOWN_PROBLEMS = 20
_INSPECT = "To check that its rows can be read, use abtt inspect."


def _passed(place: Location, rows: int, dim: int, chunks: int, checked: str) -> dict[str, Any]:
    counts = {"words": rows, "dimensions": dim, "chunks": chunks}
    return {"status": "ok", "store": str(place), **counts, "checked": checked}


def _refuse_any(problems: list[str], place: Location) -> None:
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems[:_SHOWN_PROBLEMS])
        raise InputError(f"{place} has {len(problems):,} fault(s):{listed}", RESTORE)


def _problem(check: partial) -> list[str]:
    try:
        check()
    except InputError as error:
        return [error.cause]
    return []


def _chunk_problems(part: Table) -> list[str]:
    return [
        found
        for chunk in interruptible(part.stored)
        for found in _problem(partial(list, chunk.blocks()))
    ]


def _verify_store(location: Location, resources: ResourceOptions) -> dict[str, Any]:
    store = Store(location)
    source, manifest = StoreSource(store, Request()), store.manifest
    with open_runner(source.workload(False), resources, Monitor()) as runner:
        source.load(None, runner, ())
        parts = store.table.split(runner.plan.sizes.split_rows)
        with runner.monitor.stage("verify", store.table.rows) as advance:
            found = runner.map(
                "verify", _chunk_problems, parts, lambda i, _: advance(parts[i].rows)
            )
            found += [_problem(partial(store.check_file, name)) for name in manifest.files]
    _refuse_any([problem for problems in found for problem in problems], location)
    return _passed(location, manifest.rows, manifest.dim, len(manifest.chunks), "checksum")


def _is_intact(folder: Location, item: tuple[str, PartEntry]) -> bool:
    name, part = item
    return HashedRange(name, 0, part.size, part.hash).is_intact(folder)


def _verify_dataset(
    dest: DatasetDestination, manifest: DatasetManifest, resources: ResourceOptions
) -> dict[str, Any]:
    folder, found, record = dest.location, dest.found_parts(), manifest.record
    parts = [(dest.path_of(name, part), part) for name, part in manifest.parts.items()]
    if not dest.replaces and dest.record() and len(found) < len(parts):
        raise InputError(f"{folder} was compacted, so abtt has no hashes of its files", _INSPECT)
    with open_runner(Workload(1, takes_moments=False), resources, Monitor()) as runner:
        runner.check_storage(None, [receipt_of(folder)] if dest.replaces else [])
        with runner.monitor.stage("verify", sum(part.rows for _, part in parts)) as advance:
            check = partial(_is_intact, folder)
            intact = runner.map("verify", check, parts, lambda i, _: advance(parts[i][1].rows))
    problems = [
        f"{folder / name} is {'damaged or swapped' if name in found else 'missing'}"
        for (name, part), is_intact in zip(parts, intact, strict=True)
        if not is_intact or found[name][0] != part.size
    ]
    strays = sorted(found.keys() - dict(parts).keys())
    problems += [f"{folder / name} is no part of the result" for name in strays]
    if isinstance(manifest, DeltaManifest):
        zoneless = [name for name, (_, stamp) in found.items() if not stamp]
        problems += [f"{folder / name} has a partition time with no zone" for name in zoneless]
        if manifest.is_shared and "changes" not in record:
            problems.append("another writer has added rows")
    _refuse_any(problems, folder)
    return _passed(folder, record["words"], record["output_dimensions"], len(parts), "checksum")


def _rows_and_width(file: Location, record: Record, resources: ResourceOptions) -> tuple[int, int]:
    if record["settings"].get("dtype") in ("bit", "bit2"):  # no reader takes these
        return 0, 0
    vectors = record["settings"].get("output_column")
    if columns := record["settings"].get("keep_columns") and record["sources"][0].get("columns"):
        names, dim = columns["vector"], record["output_dimensions"]
        is_int8 = record["settings"].get("dtype") == "int8"
        are_joined = len(names) > 1 and (dim > len(names) or is_int8)
        vectors = vectors or (VECTOR if are_joined else ",".join(names[:dim]))
    options = Options(ReadingOptions(vector_column=vectors), resources=resources)
    with open_session(file, options, fits=False, needs=VECTORS_ONLY) as session:
        return session.table.rows, session.table.dim


def _verify_file(file: Location, resources: ResourceOptions) -> dict[str, Any]:
    """A receipt has no checksum of a table, but every row can be read and counted."""
    if not (dest := file_at(file)):
        raise InputError(f"{file} is a single file with no receipt of abtt's", _INSPECT)
    if not (record := dest.record()):
        raise InputError(
            f"{file} has another size or time than its receipt says, or has lost its words",
            f"{RESTORE} A copy that did not keep its time may still be whole. {_INSPECT}",
        )
    shape = record["words"], record["output_dimensions"]
    if record["command"] == "fit":
        checked = "checksum"
        is_same = transform_id_in(record) in (None, transform_id(load_map(file)))
    else:
        found = _rows_and_width(file, record, resources)
        checked, is_same = ("rows", found == shape) if any(found) else ("size and time", True)
    if not is_same:
        raise InputError(f"{file} does not hold what its receipt says", RESTORE)
    return _passed(file, *shape, 1, checked)


def verify(location: Location, resources: ResourceOptions) -> dict[str, Any]:
    location = newest(location)
    with reading_of(location):
        if is_store(location):
            return _verify_store(location, resources)
        if (exists := location.exists()) and not location.is_dir():
            return _verify_file(location, resources)
        dest = folder_at(location)
        if exists and (manifest := dest.manifest()):
            return _verify_dataset(dest, manifest, resources)
        if isinstance(dest, DeltaDestination):
            raise InputError(f"another writer has made or changed {location}", _INSPECT)
        problem = "is not an abtt store or data set" if exists else "was not found"
        raise InputError(
            f"{location} {problem}",
            f"Give a folder that abtt wrote. A data set needs its {receipt_of(location).name}.",
        )
