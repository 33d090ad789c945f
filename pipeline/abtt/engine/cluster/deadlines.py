"""Requests to a Dask cluster that end, whether or not anything answers."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import distributed
from distributed.comm.core import CommClosedError

from abtt.errors import TemporaryError, printable, redacted

RETRY = "Run the same command again once the cluster is back; finished work is kept."
_LOST = "the connection to the Dask scheduler was lost"


class SilentSchedulerError(TemporaryError):
    """Asking this scheduler for anything more, even to cancel, would only wait again."""


@contextmanager
def cluster_failures() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise TemporaryError(
            "workers died repeatedly on one task, most often for lack of memory", RETRY
        ) from None
    except (CommClosedError, CancelledError, asyncio.CancelledError):
        raise TemporaryError(_LOST, RETRY) from None


def ask_scheduler(client: Any, seconds: float, request: Callable[[], Any]) -> Any:
    """Await `request()` on the client's event loop."""
    if client.status != "running":
        raise TemporaryError(_LOST, RETRY)
    address = printable(redacted(client.scheduler.address))
    with cluster_failures():
        try:
            return client.sync(request, callback_timeout=seconds)
        except TimeoutError:
            raise SilentSchedulerError(
                f"the Dask scheduler at {address} has not answered for {seconds:g} s", RETRY
            ) from None
        except OSError:
            raise TemporaryError(_LOST, RETRY) from None


def ask_workers(
    client: Any, seconds: float, workers: Collection[str], function: Callable[..., Any], *args: Any
) -> dict[str, Any]:
    """The answers that come in time. One broadcast would wait for the slowest worker."""
    answers: dict[str, Any] = {}

    async def ask(worker: str) -> None:
        call = client.run(function, *args, workers=[worker], asynchronous=True)
        answers.update(await asyncio.wait_for(call, seconds))

    async def ask_all() -> None:
        for error in await asyncio.gather(*map(ask, workers), return_exceptions=True):
            if isinstance(error, Exception) and not isinstance(error, OSError):
                raise error

    ask_scheduler(client, 2 * seconds, ask_all)
    return answers
