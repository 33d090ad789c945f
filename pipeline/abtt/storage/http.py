"""A file over HTTP that picks up where it was when the connection drops."""

import base64
import email.utils
import http.client
import io
import logging
import string
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from typing import Any, BinaryIO

import tenacity

from abtt.errors import DeniedError, InputError, TemporaryError, printable, redacted, redacted_url
from abtt.storage import clock, system
from abtt.version import __version__

log = logging.getLogger(__name__)

_TRIES = 6
_BACKOFF = tenacity.wait_exponential(0.25)
_FAULTS = (OSError, http.client.HTTPException)
_TIMEOUT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 60
_RETRIED_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}


def _asked_wait(error: BaseException | None) -> float:
    """The seconds of a Retry-After header, which holds either those or a date."""
    text = getattr(error, "headers", {}).get("Retry-After", "").strip()
    with suppress(ValueError, OverflowError):
        if text.isdigit():
            return float(text)
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    return 0


class HttpFile(io.RawIOBase):
    """One long GET, reopened with a Range after a failure or a seek.

    fsspec's HTTP files are not used: they neither retry nor notice a file that changes midway.
    """

    def __init__(self, url: str, stall_timeout: float) -> None:
        self._url = url
        self._timeout = min(stall_timeout, _TIMEOUT_SECONDS)
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_FAULTS),
            stop=tenacity.stop_after_attempt(_TRIES) | tenacity.stop_after_delay(stall_timeout),
            wait=lambda tried: max(_BACKOFF(tried), _asked_wait(tried.outcome.exception())),  # type: ignore[union-attr]
            sleep=clock.sleep,
            before_sleep=lambda _: log.info("retrying %s", self._name),
            reraise=True,
        )
        self._name = printable(redacted_url(url))
        self._position = 0
        self._response: Any = None
        self._connected_before = False
        self.size: int | None = None
        self.version: str | None = None
        self.readinto(bytearray())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self.size is None:
            raise InputError(f"{self._name} does not tell its size", "Download it first.")
        position = offset + (0, self._position, self.size or 0)[whence]
        if position < 0:
            raise OSError("seek before the start")
        if position != self._position:
            self._disconnect()
            self._position = position
        return position

    def close(self) -> None:
        self._disconnect()
        super().close()

    def readinto(self, buffer: Any) -> int:
        if self.size is not None and self._position >= self.size:
            return 0
        try:
            return self._retrying(self._read_once, buffer)
        except _FAULTS as error:
            raise TemporaryError(
                f"could not download {self._name}: {printable(redacted(str(error)))}",
                "Check the network, then run the same command again.",
            ) from None

    def _refuse_unless_retried(self, error: urllib.error.HTTPError) -> None:
        cause = f"{self._name}: {printable(redacted(str(error)))}"
        # S3 and GCS answer 400 to a signed URL whose token has expired.
        if error.code in (401, 403) or (error.code == 400 and "?" in self._url):
            remedy = "Check the URL, and that its password or signature has not expired."
            raise DeniedError(cause, remedy, is_source=True) from None
        if error.code not in _RETRIED_STATUSES:
            raise InputError(cause, "Check the URL.") from None
        if (seconds := _asked_wait(error)) > _LONGEST_WAIT_SECONDS:
            remedy = f"The server asks for a pause: run the same command in {seconds:,.0f} seconds."
            raise TemporaryError(cause, remedy) from None

    def _read_once(self, buffer: Any) -> int:
        try:
            if self._response is None:
                self._connect()
            if not len(buffer):
                return 0
            count = self._response.readinto(buffer)
            if not count and self.size is not None:
                raise ConnectionError(f"the connection closed at byte {self._position:,}")
        except _FAULTS as error:
            self._disconnect()
            if isinstance(error, urllib.error.HTTPError):
                self._refuse_unless_retried(error)
            raise
        self._position += count
        return count

    def _connect(self) -> None:
        self._response = response = urllib.request.urlopen(
            self._request(), timeout=self._timeout, context=system.tls_context()
        )
        version = response.headers.get("ETag") or response.headers.get("Last-Modified")
        if not self._connected_before:
            self.size, self.version, self._connected_before = response.length, version, True
        elif version != self.version:
            raise TemporaryError(f"{self._name} changed during the download", "Run it again.")
        # A server that ignores Range starts over.
        to_skip = 0 if response.status == 206 else self._position
        while to_skip:
            skipped = len(response.read(min(to_skip, 1 << 20)))
            if not skipped:
                raise ConnectionError("the connection closed early")
            to_skip -= skipped

    def _request(self) -> urllib.request.Request:
        try:
            parts = urllib.parse.urlsplit(self._url)
            parts.port  # noqa: B018  (raises if it is not a number)
        except ValueError:
            raise InputError(f"{self._name} is not a valid URL", "Check the URL.") from None
        credentials, _, host = parts.netloc.rpartition("@")
        path = urllib.parse.quote(parts.path, safe="/%:@!$&'()*+,;=")
        # http.client would refuse a space in the query, and quote the signature as it did so.
        query = urllib.parse.quote(parts.query, safe=string.punctuation)
        sent = parts._replace(netloc=host, path=path, query=query, fragment="")
        request = urllib.request.Request(sent.geturl())
        request.add_header("User-Agent", f"abtt/{__version__}")
        if credentials:
            token = base64.b64encode(urllib.parse.unquote_to_bytes(credentials)).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        if self._position:
            request.add_header("Range", f"bytes={self._position}-")
        return request

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None


def open_http(url: str, stall_timeout: float) -> BinaryIO:
    return io.BufferedReader(HttpFile(url, stall_timeout), 1 << 16)
