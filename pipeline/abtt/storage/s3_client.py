"""Sets up s3fs's client, so that a silent server is given up on and a slow one is not."""

import math
import socket
from functools import partial
from typing import Any

import fsspec.config

from abtt.storage.address import Address
from abtt.storage.together import AT_ONCE

S3FS_TRIES = 2  # its own five, in two loops around botocore's, make half an hour of silence
_BOTOCORE_TRIES = 5
_TIMEOUT_SECONDS = 15


def client_options(place: Address) -> dict[str, Any]:
    """The place's `storage_options`, with botocore's time limits where the user has set none."""
    if not place.is_s3:
        return dict(place.storage_options or {})
    seconds = min(place.stall_timeout, _TIMEOUT_SECONDS)
    config: dict[str, Any] = {
        "max_pool_connections": AT_ONCE,
        "read_timeout": seconds,
        "connector_args": {"socket_factory": partial(_socket, seconds)},
    }
    tries = math.ceil(place.stall_timeout / seconds / S3FS_TRIES)
    if tries < _BOTOCORE_TRIES:
        config["retries"] = {"total_max_attempts": tries}
    given = {**fsspec.config.conf.get("s3", {}), **(place.storage_options or {})}
    return given | {"config_kwargs": config | (given.get("config_kwargs") or {})}


def _socket(seconds: float, address: tuple[Any, ...]) -> socket.socket:
    """`read_timeout` starts once an upload is all sent. Until then, Linux can time it."""
    made = socket.socket(*address[:3])
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))
    return made


def _send_at_once(request: Any, **_: Any) -> None:
    del request.headers["Expect"]  # no time limit covers the wait for "100 Continue"


def prepare(fs: Any) -> None:
    fs.retries = S3FS_TRIES
    fs.s3.meta.events.register("before-sign.s3", _send_at_once, unique_id=__name__)
