"""A path or an fsspec URL as a name: how it is parsed, shown, joined and compared."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from abtt.errors import UsageError, printable, redacted, redacted_url
from abtt.storage import system

_URL = re.compile(r"^[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_ONE_SLASH = re.compile(r"(s3a?|gc?s|az|abfs|hf|https?):/(?!/)")
_KEYS_IN_URL = re.compile(r"(?:^|::)(s3a?|gc?s)://(?!arn:)[^/:]*:.*@", re.DOTALL)
# As a URL, or as libpq's keywords.
_POSTGRES = re.compile(r"(jdbc:)?postgres(ql)?(\+\w+)?:/|(\w+ ?=[^/]*[ ;])?password ?=", re.I)
HUB_MODEL = re.compile(r"hf://((?:[\w.-]+/)?[\w.-]+)(?:@([\w.%-]+))?")  # name, revision
F = TypeVar("F", bound=Callable[..., Any])
given_options: ContextVar[Mapping[str, Any] | None] = ContextVar("storage_options", default=None)
_given_stall_timeout = ContextVar("stall_timeout", default=300.0)


@contextmanager
def stalling_after(seconds: float | None) -> Iterator[None]:
    """Hands --stall-timeout to each address made inside, which takes it to threads and workers."""
    token = _given_stall_timeout.set(seconds or _given_stall_timeout.get())
    try:
        yield
    finally:
        _given_stall_timeout.reset(token)


def takes_storage_options(function: F) -> F:
    """Hands the keyword to each address made in the call, past all that is recorded."""

    @wraps(function)
    def call(*args: Any, storage_options: Any = None, **keywords: Any) -> Any:
        if not isinstance(storage_options, Mapping | None):
            raise UsageError("storage_options is not a dict", "Give fsspec's keywords in one.")
        token = given_options.set(dict(storage_options or given_options.get() or {}))
        try:
            with stalling_after(keywords.get("stall_timeout")):
                return function(*args, **keywords)
        finally:
            given_options.reset(token)

    return cast(F, call)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [text for inner in value.values() for text in _texts_in(inner)]
    return [value] if isinstance(value, str) else []


@dataclass(frozen=True, repr=False)
class Address:
    """Without `storage_options`, each process finds credentials of its own."""

    url: str  # with forward slashes on every system
    storage_options: Mapping[str, Any] | None = field(
        default_factory=given_options.get, compare=False
    )
    stall_timeout: float = field(
        default_factory=_given_stall_timeout.get, compare=False, kw_only=True
    )

    @classmethod
    def parse(cls, address: "str | os.PathLike[str] | Self") -> Self:
        if isinstance(address, cls):
            return address
        if not isinstance(address, str | os.PathLike):
            raise UsageError(
                f"expected a path, but got {type(address).__name__}", "Give a path or a URL."
            )
        text = re.sub("^(file|local):(//|(?=/))", "", os.fspath(address))
        if not text or "\0" in text:
            raise UsageError(f"{text!r} is not a path", "Give a path or a URL.")
        if _POSTGRES.match(text):  # none of it is shown, since it may hold a password
            raise UsageError(
                "a PostgreSQL database can only be a source, given as a URL, and is never written",
                "Give a file here, or start a source's URL with postgresql and two slashes: "
                "see docs/guides/shrink.md.",
            )
        if keyed := _KEYS_IN_URL.search(text, 0, text.rfind("@") + 1):
            raise UsageError(
                f"a URL of the scheme {keyed[1]} cannot hold a key and a secret",
                "Leave them out, and put them in the environment or in storage_options.",
            )
        if _ONE_SLASH.match(text):
            raise UsageError(
                f"{printable(redacted(text.replace(':/', '://', 1)))} was given with one slash",
                "Write two after the colon. pathlib drops one, so keep a URL as a string.",
            )
        if _URL.match(text):
            return cls(text.rstrip("/"))
        return cls(system.absolute(text))

    def __str__(self) -> str:
        return printable(self.url if self.is_local else redacted_url(self.url))

    __repr__ = __str__

    def hide_secrets(self, error: Exception) -> str:
        """A library's message, which may quote what the library was given."""
        text = str(error)
        for secret in sorted(_texts_in(self.storage_options), key=len, reverse=True):
            text = text.replace(secret.strip(), "…") if len(secret.strip()) > 3 else text
        return redacted(text)

    def __dask_tokenize__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=posixpath.join(self.url, name))

    @property
    def is_local(self) -> bool:
        return not _URL.match(self.url)

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def is_s3(self) -> bool:
        return self.url.startswith(("s3://", "s3a://"))

    @property
    def is_hub_model(self) -> bool:
        return HUB_MODEL.fullmatch(self.url) is not None

    @property
    def path(self) -> Path:
        return Path(self.url)

    @property
    def name(self) -> str:
        return os.path.basename(self.url if self.is_local else redacted_url(self.url))

    @property
    def parent(self) -> Self:
        return replace(self, url=os.path.dirname(self.url))

    def _underlying(self) -> "Address":
        """One name for a place that fsspec reaches by several: s3a://, or through a cache."""
        if self.is_local or self.is_http:
            return self
        from fsspec.registry import known_implementations

        inner = Address.parse(self.url.rpartition("::")[2] or self.url)
        if inner.is_local:
            return inner
        scheme, _, path = inner.url.partition("://")
        kind = known_implementations.get(scheme, {}).get("class", scheme)
        return Address(f"{kind.replace('_', '-')}://{posixpath.normpath(path).lstrip('/')}")

    def contains(self, other: "Address") -> bool:
        """Whether `other` is this very file or lies inside this folder, by any name or link."""
        outer, inner = self._underlying(), other._underlying()
        if not (outer.is_local and inner.is_local):
            return f"{inner.url}/".startswith(f"{outer.url}/")
        real = inner.path.resolve()
        return outer.path.exists() and any(
            path.exists() and path.samefile(outer.url) for path in (real, *real.parents)
        )
