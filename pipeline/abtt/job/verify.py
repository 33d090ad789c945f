"""Checks a store against its manifest."""

from typing import Any

from abtt.errors import InputError
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.job.source import Source
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.passes.scheduler import open_runner
from abtt.passes.verify import find_problems
from abtt.store.manifest import RESTORE, is_store
from abtt.store.reader import Store

_SHOWN_PROBLEMS = 20


def verify(location: Location, options: Options) -> dict[str, Any]:
    with expected_failures(location, reading=True):
        if not is_store(location):
            problem = "is not an abtt store" if location.exists() else "was not found"
            raise InputError(f"{location} {problem}", "Give a .zarr folder that abtt wrote.")
        store = Store(location)
        source = Source(store, options, location)
        with open_runner(source.workload(False), options, Monitor()) as runner:
            source.load(None, runner, None)
            problems = find_problems(store, runner)
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems[:_SHOWN_PROBLEMS])
        raise InputError(f"{location} has {len(problems):,} fault(s):{listed}", RESTORE)
    manifest = store.manifest
    return {
        "status": "ok",
        "store": str(location),
        "words": manifest.rows,
        "dimensions": manifest.dim,
        "chunks": len(manifest.chunks),
    }
