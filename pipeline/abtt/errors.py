"""Expected failures, each with its exit code, and safe ways to show users' text in them."""

import importlib
import re
from types import ModuleType

_SHOWN_CHARACTERS = 60
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^?\s]*)\?\S*")


class AbttError(Exception):
    """An expected failure: what went wrong and where, then what to do about it."""

    exit_code = 1
    keeps_work = False  # whether the job's finished work is still good, for the next run to use

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}".rstrip()


class UsageError(AbttError, ValueError):
    """An argument or setting is wrong."""

    exit_code = 2


class InputError(AbttError, ValueError):
    """The input is missing, damaged or not what it claims to be."""

    exit_code = 65


class DestinationExistsError(AbttError):
    """The destination exists and is not this job's result."""

    exit_code = 73


class TemporaryError(AbttError):
    """The network, the cluster, a full disk or another run was in the way. Try again."""

    exit_code = 75
    keeps_work = True


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or hide."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def redacted(text: str) -> str:
    """Text without the passwords and signed queries of the URLs in it."""
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))


def shown(token: bytes | str) -> str:
    """A token as printable text, with bytes that are not UTF-8 escaped."""
    return printable(token if isinstance(token, str) else token.decode(errors="backslashreplace"))


def quoted(token: bytes | str) -> str:
    """A token in quotes, short enough for a message."""
    text = shown(token[: 4 * _SHOWN_CHARACTERS])
    return f"'{text[:_SHOWN_CHARACTERS]}…'" if len(text) > _SHOWN_CHARACTERS else f"'{text}'"


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.1f} GB" if unit == "GB" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this needs the package {error.name}, which is not installed",
            f"Install the '{extra}' extra: in the abtt checkout, pip install '.[{extra}]'",
        ) from None
