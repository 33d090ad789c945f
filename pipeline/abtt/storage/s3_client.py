"""Sets up s3fs's client, so that a silent server is given up on and a slow one is not."""

import asyncio
import io
import math
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from abtt.errors import TemporaryError, printable
from abtt.storage import clock
from abtt.storage.together import AT_ONCE

_S3FS_TRIES = 2
_POLL_SECONDS = 0.1
# S3 may spend minutes on these, while it sends spaces. They are timed only between their tries.
_LENGTHY = ("CopyObject", "UploadPartCopy", "CompleteMultipartUpload")
# Each call of s3fs runs in a copy of its caller's context, which all its tries share.
_stall_timeout = ContextVar("stall_timeout", default=math.inf)
_last_progress: ContextVar[tuple[float, int] | None] = ContextVar("last_progress", default=None)


def prepare(fs: Any, stall_timeout: float) -> None:
    # s3fs nests two loops of five tries around botocore's five: half an hour of silence.
    fs.retries = _S3FS_TRIES
    fs.config_kwargs = {"max_pool_connections": AT_ONCE, **fs.config_kwargs}
    _stall_timeout.set(stall_timeout)
    send = partial(_send, fs.s3._endpoint.http_session)
    fs.s3.meta.events.register_last("before-send.s3", send, unique_id=__name__)


def _bytes_sent(request: Any) -> int:
    body = getattr(request.body, "_raw", request.body)  # over TLS, it is wrapped for its checksum
    return body.tell() if isinstance(body, io.IOBase) and not body.closed else 0


async def _send(session: Any, request: Any, event_name: str, **_: Any) -> Any:
    """botocore's time limits are for one try, and none of them runs until an upload is all sent."""
    since, sent = _last_progress.get() or (clock.now(), 0)
    poll = None if event_name.endswith(_LENGTHY) else _POLL_SECONDS
    sending = asyncio.ensure_future(session.send(request))
    try:
        while clock.now() - since < _stall_timeout.get():
            began = clock.now()
            await asyncio.wait([sending], timeout=poll)
            # So that one pause of this process, as by Ctrl-Z, is not taken for the server's.
            since += max(0, clock.now() - began - _stall_timeout.get() / 2)
            if (position := _bytes_sent(request)) > sent:
                since, sent = clock.now(), position
            if sending.done():
                _last_progress.set((since, sent) if sending.exception() else None)
                return sending.result()
    finally:
        sending.cancel()
    server = printable(str(urlsplit(request.url).hostname))
    raise TemporaryError(
        f"the storage at {server} has not answered for {_stall_timeout.get():g} s",
        "Check the network, then run the same command again; finished work is kept.",
    )
