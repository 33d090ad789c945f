"""Gets a client for a new local cluster or a given scheduler, or says promptly why not."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
import distributed
import psutil
from distributed.utils import LoopRunner

from abtt.errors import TemporaryError, UsageError, printable, redacted
from abtt.options.records import ResourceOptions
from abtt.storage import system
from abtt.storage.location import Location

CONNECT_SECONDS = 10
# With Dask's setting, each block's memory goes back to the system and is zeroed again.
_NO_TRIMMING = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


def _workers_of(nannies: Iterable[Any]) -> list[psutil.Process]:
    pids = {nanny.pid for nanny in nannies}
    return [child for child in psutil.Process().children(recursive=True) if child.pid in pids]


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def _local_cluster(workers: int, memory_limit: int | None, seconds: float) -> Iterator[Any]:
    class Nanny(distributed.Nanny):
        """Dask's `death_timeout` would leave a frozen worker for Python to wait for at its exit."""

        async def start_unsafe(self) -> Any:
            loop = asyncio.get_running_loop()
            deadline = loop.call_later(seconds, lambda: _kill(_workers_of([self])))
            try:
                return await super().start_unsafe()
            finally:
                deadline.cancel()

    try:
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            worker_class=Nanny,
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise TemporaryError(
            f"the local workers failed to start, or took over {seconds:g} s ({error})",
            'In a script, call abtt under `if __name__ == "__main__"`. On a busy machine, raise '
            "--stall-timeout.",
        ) from error
    try:
        yield cluster
    finally:
        # Taken first, since a nanny forgets its worker when the timeout cancels its closing.
        processes = _workers_of(cluster.workers.values())
        try:
            cluster.close(timeout=CONNECT_SECONDS)
        except TimeoutError:  # Python would wait at its exit for a frozen child
            _kill(processes)


def _close(client: Any) -> None:
    try:
        client.close(timeout=CONNECT_SECONDS)
    except TimeoutError:
        client.status = "closed"  # or it would wait again when it is collected


async def _greet(address: str) -> None:
    security = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, connection_args=security) as peer:
        if (await peer.identity())["type"] != "Scheduler":
            raise ConnectionError


def _require_scheduler(address: str) -> None:
    """A `Client` would wait for ever on a port that is open, but not a scheduler's."""
    # A loop of its own, since a notebook already runs one on this thread.
    runner = LoopRunner()
    runner.start()
    try:
        runner.run_sync(_greet, address, callback_timeout=CONNECT_SECONDS)
    finally:
        runner.stop()


@contextmanager
def connect(address: str | None, is_file: bool, resources: ResourceOptions) -> Iterator[Any]:
    if address and is_file and not Location.parse(address).exists():
        raise TemporaryError(
            f"the scheduler file {Location.parse(address)} does not exist",
            "Start the scheduler, or give its address as tcp://HOST:PORT.",
        )
    with ExitStack() as stack:
        target: dict[str, Any] = {"scheduler_file" if is_file else "address": address}
        if resources.workers:
            seconds = max(resources.stall_timeout, CONNECT_SECONDS)
            local = _local_cluster(resources.workers, resources.memory_limit, seconds)
            # Ctrl-C reaches a whole process group, but only the client is to act on it.
            with system.interrupts_held(), dask.config.set(_NO_TRIMMING):
                target = {"address": stack.enter_context(local)}
        name = printable(redacted(address or "the local cluster"))
        try:
            if address and not is_file:
                _require_scheduler(address)
            client = distributed.Client(**target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, MemoryError):  # the bytes of another protocol can read as a huge length
            raise TemporaryError(
                f"no Dask scheduler answered at {name} within {CONNECT_SECONDS} s",
                "Check that it is running, its TLS settings, and the port (not the dashboard's).",
            ) from None
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"cannot connect to {name}: {printable(redacted(str(error)))}",
                "Give tcp://HOST:PORT, tls://HOST:PORT with Dask's TLS settings, or a file.",
            ) from None
        stack.callback(_close, client)
        yield client
