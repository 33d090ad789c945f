"""Expected failures, each with its exit code, and safe ways to show users' text in them."""

import importlib
import re
from types import ModuleType
from typing import Any, Self

_SHOWN_CHARACTERS = 60
# A password may hold slashes. What follows the colon is none if it is a port, or part of an ARN.
_PASSWORD = r"(?!arn:)[^/\s:@\[]*:(?!\d+/)[^\s@]*@"
_CREDENTIALS = re.compile(rf"(?<=://)(?:{_PASSWORD}(?:[^/\s]*@)?|[^/\s]*@)")
_UP_TO_AT = re.compile(r"(?<!\S)\S*@")  # without an @ ahead, each :// would start a vain search
_FRAGMENT = re.compile(r"(https?://[^#\s]*)\S*", re.I)  # elsewhere, # is part of a name
_QUERY = re.compile(r"(://[^?\s]*)\S*")
# Users' text in quotes, which stays as it is, or else a flag and the space before any value.
_FLAG = re.compile(
    r"(?<!\w)'.*?'(?!\w)|(?<![^\s(])(--[a-z][a-z-]+|-D)\b(?![./\\]\w)"
    r"( (?=[A-Z\d']|(?:float\d+|int8|bit|delta|model|sif|abtt|keep|escape)\b))?"
)
_KEYWORDS = {"-D": "components", "--from": "from_format", "--to": "to_format"}
_SWITCHES = re.compile(
    r"\w+_(bad_rows|zero_rows|columns|run|place|check)|overwrite|normalize|incremental|refit"
)


def _as_keyword(found: re.Match[str]) -> str:
    if (flag := found[1]) in (None, "--nthreads"):  # that one is Dask's
        return found[0]
    if flag.startswith("--no-"):
        return f"{flag[5:].replace('-', '_')}=False{found[2] or ''}"
    name = _KEYWORDS.get(flag, flag[2:].replace("-", "_"))
    return f"{name}=True{found[2] or ''}" if _SWITCHES.fullmatch(name) else f"{name}="


class AbttError(Exception):
    """An expected failure: what went wrong and where, then what to do about it."""

    exit_code = 1
    _keeps_work = False

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
        self.figures: dict[str, Any] = {}

    def with_figures(self, **figures: Any) -> Self:
        """What the cause says in words, for a program to read."""
        self.figures = figures
        return self

    def __str__(self) -> str:
        """For Python, so with keywords. The command line prints `cause` and `remedy`."""
        return _FLAG.sub(_as_keyword, f"{self.cause}. {self.remedy}".rstrip())


class UsageError(AbttError, ValueError):
    """An argument or setting is wrong."""

    exit_code = 2

    def __init__(self, cause: str, remedy: str = "") -> None:
        # It quotes whatever was given, and that may be a URL in the wrong place.
        super().__init__(redacted(cause), redacted(remedy))


class InputError(AbttError, ValueError):
    """The input is missing, damaged or not what it claims to be."""

    exit_code = 65


class DestinationExistsError(AbttError):
    """The destination exists and is not this job's result."""

    exit_code = 73


class TemporaryError(AbttError):
    """The network, the cluster, a full disk or another run was in the way. Try again."""

    exit_code = 75
    _keeps_work = True


class ChangedInputError(TemporaryError):
    """An input changed during the run, so the work may rest on a mixture of its versions."""

    _keeps_work = False


class DeniedError(AbttError):
    """Storage refused a request. Callers get an InputError or a UsageError, by whose it was."""

    exit_code = 65
    _keeps_work = True

    def __init__(
        self, cause: str, remedy: str = "", *, is_setting: bool = False, is_source: bool = False
    ) -> None:
        super().__init__(cause, remedy)
        self.is_setting, self.is_source = is_setting, is_source

    def as_public(self, reading: bool) -> AbttError:
        is_input = (reading or self.is_source) and not self.is_setting
        error = (InputError if is_input else UsageError)(self.cause, self.remedy)
        error._keeps_work = True
        return error


def keeps_work(error: AbttError) -> bool:
    """Whether the job's finished work is still good after this error, for the next run to use."""
    return error._keeps_work


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or hide."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def redacted(text: str) -> str:
    """Text without the passwords, signed queries and fragments of the URLs in it."""
    text = _UP_TO_AT.sub(lambda found: _CREDENTIALS.sub("", found[0]), text)
    return _FRAGMENT.sub(r"\1", _QUERY.sub(r"\1", text))


def redacted_url(url: str) -> str:
    """The same for one whole URL, which a space does not end."""
    return redacted(url.replace(" ", "\0")).replace("\0", " ")


def shown(token: bytes | str) -> str:
    """A token as printable text, with bytes that are not UTF-8 escaped."""
    return printable(token if isinstance(token, str) else token.decode(errors="backslashreplace"))


def quoted(token: bytes | str, *, whole: bool = False) -> str:
    """A token in quotes, short enough for a message. A file's name is of use only `whole`."""
    most = 1024 if whole else _SHOWN_CHARACTERS
    if isinstance(token, str):  # before the cut, which could leave half of a password
        token = redacted(token[:4096])
    text = shown(token[: 4 * most])
    return f"'{text[:most]}…'" if len(text) > most else f"'{text}'"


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
