"""What a cluster's processes must show before their work counts: the release and the storage."""

import asyncio
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from abtt.errors import AbttError, TemporaryError, printable
from abtt.storage.location import Location
from abtt.storage.together import together
from abtt.version import __version__

SIGHT_SECONDS = 20
_NONCE = b"abtt"
Sizes = list[tuple[Location, int]]


def release_probe() -> Callable[[], str | None]:
    # A nested function is sent by value, so it runs where this package is missing.
    def probe() -> str | None:
        try:
            from abtt.version import __version__ as installed
        except ImportError:
            return None
        return installed

    return probe


def release_guard() -> Callable[..., Any]:
    """A worker that joins late is given tasks before it can be checked, so each task checks too."""
    probe, expected = release_probe(), __version__

    def guard(function: Callable[..., Any], *inputs: Any) -> Any:
        if probe() != expected:
            raise ImportError(f"this worker does not have abtt {expected}")
        return function(*inputs)

    return guard


def require_release(who: str, found: str | None) -> None:
    if found != __version__:
        problem = f"has abtt {printable(found)}" if found else "does not have abtt installed"
        raise TemporaryError(
            f"{who} {problem}",
            f"Install abtt {__version__} on the scheduler and all workers; restart them.",
        )


@contextmanager
def to_be_seen(folder: Location | None, files: Sequence[tuple[Location, int]]) -> Iterator[Sizes]:
    """The files, and one just written in the folder under a random name."""
    if folder is None:
        yield list(files)
        return
    nonce = folder / f"nonce-{uuid.uuid4().hex}"
    nonce.write_bytes(_NONCE)
    try:
        yield [*files, (nonce, len(_NONCE))]
    finally:
        if nonce.is_local:
            nonce.remove()
        else:  # `remove` would spend three more requests on asking whether it is a folder
            with suppress(FileNotFoundError), nonce.asking() as (fs, path):
                fs.rm_file(path)


def _has_size(location: Location, size: int) -> bool:
    """For a file, reading its end takes one request, and also shows that it may be read."""
    with suppress(OSError, AbttError):
        if size and len(location.read_range(size - 1, 2)) == 1:
            return True
    if location.size() != size:
        return False
    if not location.is_dir():
        location.read_range(0, 1)
    return True


def _unseen(item: tuple[Location, int]) -> str | None:
    location, _ = item
    try:
        return None if _has_size(*item) else f"{location}, which has another size there"
    except Exception as error:  # whatever the reason, this worker cannot do the job
        return f"{location} ({type(error).__name__})"


async def check_sight(sizes: Sizes) -> str | None:
    """Off the worker's event loop, which storage that hangs would otherwise block."""
    try:
        found = await asyncio.wait_for(asyncio.to_thread(together, _unseen, sizes), SIGHT_SECONDS)
    except TimeoutError:
        return f"{sizes[0][0]} (no answer)"
    return next(filter(None, found), None)


def require_sight(worker: str, unseen: str | None) -> None:
    if unseen:
        raise TemporaryError(
            f"worker {worker} does not see the same storage: it cannot read {unseen}",
            "Keep the source, the destination and any --scratch on storage that all "
            "workers share, such as S3, and give each of them the credentials.",
        )
