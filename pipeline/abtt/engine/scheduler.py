"""Chooses where the graphs run, and makes the plan that fits there."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
import pyarrow as pa
from dask.system import CPU_COUNT

from abtt.engine.monitor import Monitor
from abtt.engine.plan import Workload, make_plan
from abtt.engine.runner import Runner
from abtt.errors import UsageError, require
from abtt.maths.blas import single_threaded
from abtt.options.records import ResourceOptions
from abtt.storage import system

THREADS = "threads"
USUAL_THREADS = CPU_COUNT + 1  # the spare one keeps the cores busy while another waits for the disk
_SYNCHRONOUS = ("sync", "synchronous", "single-threaded", dask.get)
# Of cgroup v2 and v1. Dask's own call for them lies in `distributed`, which is optional and slow.
_CGROUP, _CONTAINER_LIMITS = Path("/sys/fs/cgroup"), ("memory.max", "memory/memory.limit_in_bytes")


def is_scheduler_file(address: str) -> bool:
    has_port = address.rpartition(":")[2].isdigit()
    return address != THREADS and "://" not in address and not has_port


def import_cluster_meanwhile(resources: ResourceOptions) -> None:
    """That takes a fifth of a second, which can be spent while a remote source is opened."""
    if (resources.workers or resources.scheduler not in (None, THREADS)) and find_spec(
        "distributed"
    ):
        threading.Thread(target=import_module, args=["distributed"], name="abtt-import").start()


def _ambient_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.default_client()
    return None


def _machine_memory() -> int:
    """The smaller of the machine's memory and the container's."""
    least = system.total_memory()
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            least = min(least, int((_CGROUP / name).read_text()))
    return least


@contextmanager
def _on_threads(work: Workload, resources: ResourceOptions, monitor: Monitor) -> Iterator[Runner]:
    """Memory limits the threads, and never the blocks for their sake, which would change bits."""
    asked = resources.threads or dask.config.get("num_workers", None)
    wanted = asked or (USUAL_THREADS if work.waits_for_storage else CPU_COUNT)
    plan = make_plan(work, wanted, _machine_memory(), resources.memory_limit, resources.chunk_rows)
    if plan.threads < (cores := asked or CPU_COUNT):
        rows = resources.chunk_rows or make_plan(work, 1, sys.maxsize).sizes.block_rows
        megabytes = -(-work.peak_bytes(rows, cores) // 10**6)
        plan = replace(plan, limit_for_all_threads=megabytes * 10**6)
        if resources.threads:
            monitor.warn(
                f"the memory limit holds only {plan.threads} of the {cores} threads; "
                f"--memory-limit {megabytes}MB would hold them all"
            )
    with ExitStack() as stack:
        if resources.threads:  # between the passes too
            stack.enter_context(single_threaded())
        if (arrows_own := pa.cpu_count()) > cores:
            stack.callback(pa.set_cpu_count, arrows_own)
            pa.set_cpu_count(cores)
        yield Runner(plan, monitor)


@contextmanager
def open_runner(work: Workload, resources: ResourceOptions, monitor: Monitor) -> Iterator[Runner]:
    address, workers = resources.scheduler, resources.workers
    limit, rows = resources.memory_limit, resources.chunk_rows
    if address and workers:
        raise UsageError("--workers starts its own cluster", "Give it or --scheduler, not both.")
    if resources.threads:
        if workers or address not in (None, THREADS):
            raise UsageError(
                "--threads is for a run without a cluster",
                "Leave it out, or leave out --workers and --scheduler. A cluster's workers get "
                "their threads from dask worker --nthreads.",
            )
        address = THREADS
    if not (address or workers) and dask.config.get("scheduler", None) in _SYNCHRONOUS:
        yield Runner(make_plan(work, 1, _machine_memory(), limit, rows), monitor, "synchronous")
        return
    client = None if address or workers else _ambient_client()
    if not (address or workers or client):
        address = dask.config.get("scheduler-address", None) or dask.config.get(
            "scheduler-file", None
        )
    if address == THREADS or not (address or workers or client):
        with _on_threads(work, resources, monitor) as runner:
            yield runner
        return

    require("distributed", "cluster")
    from abtt.engine.cluster.connect import connect
    from abtt.engine.cluster.roster import Roster
    from abtt.engine.cluster.runner import ClusterRunner

    with ExitStack() as stack:
        if workers:
            make_plan(work, 1, _machine_memory(), limit, rows)  # refuse before starting any
        is_file = bool(address and is_scheduler_file(address))
        client = client or stack.enter_context(connect(address, is_file, resources))
        if workers and find_spec("bokeh"):
            monitor.note(f"the dashboard is at {client.dashboard_link}")
        roster = Roster(client, resources.stall_timeout, resources.wait_for_workers)
        roster.survey()
        found = roster.usable.values()
        threads = [worker["nthreads"] for worker in found]
        memory = min(worker["memory_limit"] or _machine_memory() for worker in found)
        plan = make_plan(work, max(threads), memory, limit and min(limit, memory), rows, True)
        yield ClusterRunner(plan, monitor, roster)
