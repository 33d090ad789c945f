"""Runs the graphs on a Dask cluster, after checking that it can do the job."""

import asyncio
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import distributed
from dask.delayed import Delayed
from distributed.comm.core import CommClosedError

from abtt.errors import TemporaryError, printable
from abtt.files.location import Location
from abtt.passes.connect import CONNECT_SECONDS
from abtt.passes.monitor import Monitor
from abtt.passes.plan import Plan
from abtt.passes.runner import OnResult, Runner
from abtt.version import __version__

WORKERLESS_SECONDS = 120
_RETRY = "Run the same command again once the cluster is back; finished work is kept."


@contextmanager
def _cluster_failures() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise TemporaryError(
            "workers died repeatedly on one task, most often for lack of memory", _RETRY
        ) from None
    except (CommClosedError, CancelledError, asyncio.CancelledError):
        raise TemporaryError("the connection to the Dask scheduler was lost", _RETRY) from None


def _version_probe() -> Callable[[], str | None]:
    # A nested function is sent by value, so it runs where this package is missing.
    def probe() -> str | None:
        try:
            from abtt.version import __version__ as installed
        except ImportError:
            return None
        return installed

    return probe


def survey(client: Any) -> list[dict[str, Any]]:
    """The workers, once it is sure that there are some and that all run this release."""
    with _cluster_failures():
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise TemporaryError(
                f"the Dask scheduler has had no workers for {CONNECT_SECONDS} s",
                "Start some with dask worker ADDRESS. An adaptive cluster needs a minimum of 1.",
            ) from None
        probe = _version_probe()
        versions = {"the scheduler": client.run_on_scheduler(probe)}
        versions |= {f"worker {address}": found for address, found in client.run(probe).items()}
        for who, found in versions.items():
            if found != __version__:
                problem = (
                    f"has abtt {printable(found)}" if found else "does not have abtt installed"
                )
                raise TemporaryError(
                    f"{who} {problem}",
                    f"Install abtt {__version__} on the scheduler and all workers; restart them.",
                )
        return list(client.run(_describe_worker).values())


def _describe_worker(dask_worker: Any) -> dict[str, Any]:
    return {
        "threads": dask_worker.state.nthreads,
        "memory": dask_worker.memory_manager.memory_limit,
    }


def _first_unseen(sizes: list[tuple[Location, int]]) -> str | None:
    for location, size in sizes:
        try:
            if location.size() != size:
                return f"{location}, which has another size there"
            if not location.is_dir():
                location.read_range(0, 1)
        except Exception as error:  # whatever the reason, this worker cannot do the job
            return f"{location} ({type(error).__name__})"
    return None


async def _check_sight(sizes: list[tuple[Location, int]]) -> str | None:
    """Off the worker's event loop, which storage that hangs would otherwise block."""
    try:
        return await asyncio.wait_for(asyncio.to_thread(_first_unseen, sizes), 2 * CONNECT_SECONDS)
    except TimeoutError:
        return f"{sizes[0][0]} (no answer)"


async def _finish_running(keys: set[Any], dask_worker: Any) -> None:
    """A cancelled task runs on. Waiting keeps it from writing after the client has tidied up."""
    for _ in range(10 * CONNECT_SECONDS):
        if keys.isdisjoint(dask_worker.active_keys):
            return
        await asyncio.sleep(0.1)


class ClusterRunner(Runner):
    is_cluster = True

    def __init__(self, plan: Plan, monitor: Monitor, client: Any, slots: int) -> None:
        super().__init__(plan, monitor)
        self.client = client
        self.slots = slots

    def check_storage(self, folder: Location | None, files: Sequence[Location]) -> None:
        """Each worker must find the source, and a file just written under a random name."""
        nonces = [folder / f"nonce-{uuid.uuid4().hex}"] if folder else []
        for nonce in nonces:
            nonce.write_bytes(b"abtt")
        try:
            with _cluster_failures():
                answers = self.client.run(_check_sight, [(f, f.size()) for f in (*files, *nonces)])
        finally:
            for nonce in nonces:
                nonce.remove()
        for worker, unseen in answers.items():
            if unseen:
                raise TemporaryError(
                    f"worker {worker} does not see the same storage: it cannot read {unseen}",
                    "Keep the source, the destination and any --scratch on storage that all "
                    "workers share, such as S3, and give each of them the credentials.",
                )

    def _compute(self, tasks: list[Delayed], on_result: OnResult) -> list[Any]:
        results: list[Any] = [None] * len(tasks)
        with _cluster_failures():
            futures = self.client.compute(tasks, retries=1)
            places = {future.key: index for index, future in enumerate(futures)}
            try:
                for future in self._completed(futures):
                    results[places[future.key]] = result = future.result()
                    on_result(places[future.key], result)
            except BaseException:
                if self.client.status == "running":
                    with suppress(Exception):
                        self.client.cancel(futures)
                        self.client.run(_finish_running, set(places))
                raise
        return results

    def _completed(self, futures: list[Any]) -> Iterator[Any]:
        """Like `as_completed`, but it does not wait for ever on a cluster with no workers."""
        finished = distributed.as_completed(futures, loop=self.client.loop)
        idle = 0.0
        while not finished.is_empty():
            with finished.thread_condition:
                ready = finished.has_ready() or finished.thread_condition.wait(1)
            if ready:
                idle = 0
                yield from finished.next_batch(block=False)
            elif self.client.status != "running":
                raise CommClosedError
            else:
                idle = 0 if self.client.nthreads() else idle + 1
                if idle >= WORKERLESS_SECONDS:
                    raise TemporaryError(f"the cluster has had no workers for {idle:.0f} s", _RETRY)
