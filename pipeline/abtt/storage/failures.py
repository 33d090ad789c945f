"""Turns the operating system's and the network's errors into expected failures.

`at_storage` surrounds each request to remote storage. What it raises is neither an OSError nor a
ValueError, so no decoder on the way up can swallow it, or take it for damage. `expected_failures`
surrounds a whole step, and knows whether that step reads a source.
"""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from abtt.errors import AbttError, DeniedError, InputError, TemporaryError, UsageError, printable
from abtt.storage import system
from abtt.storage.address import Address

_RETRY = "Run the same command again; finished work is kept."
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_WRONG_PLACE = {errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EEXIST}
_ABOUT_THE_PATH = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_WRONG_S3_SETTINGS = ("ProfileNotFound", "ParamValidationError", "InvalidRegionError")
_CREDENTIALS = "Check the permissions, or the credentials in the environment."
_CLIENTS = {
    *("botocore", "aiobotocore", "gcsfs", "google", "azure", "huggingface_hub"),
    *("aiohttp", "requests", "urllib3", "httpx", "http", "ftplib"),
}
_BAD_LOGINS = {
    *("ClientAuthenticationError", "AuthenticationException", "RefreshError"),
    *("TokenRetrievalError", "UnauthorizedSSOTokenError", "SSOTokenLoadError"),
}
# The answer to a HEAD has no body, so S3's ExpiredToken arrives there as a bare 400.
_BAD_S3_TOKENS = {"InvalidToken", "TokenRefreshRequired", "400", "401"}


def _library(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]


def _is_denial(error: BaseException) -> bool:
    """Each client library has its own way to say 401 or 403."""
    if isinstance(error, PermissionError) or type(error).__name__ in _BAD_LOGINS:
        return True
    if type(error) is OSError and str(error).startswith("Forbidden: "):  # gcsfs
        return True
    answer = getattr(error, "response", None)
    if isinstance(answer, dict):  # botocore
        code = answer.get("Error", {}).get("Code")
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return code in _BAD_S3_TOKENS or status in (401, 403)
    names = ("status_code", "status", "code")
    if any(getattr(told, name, None) in (401, 403) for told in (error, answer) for name in names):
        return True
    return error.__cause__ is not None and _is_denial(error.__cause__)


def comes_from_storage(error: Exception) -> bool:
    """For a reader whose decoder opens files itself. Decoders raise OSErrors too, but no errno."""
    has_errno = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    is_typed = isinstance(error, AbttError | ConnectionError | TimeoutError | PermissionError)
    return has_errno or is_typed or _library(error) in _CLIENTS


def _translated(error: Exception, place: Address) -> AbttError | None:
    detail, name = printable(" ".join(place.hide_secrets(error).split())), type(error).__name__
    if "Credential" in name:
        return DeniedError(f"no credentials were found for {place}", _CREDENTIALS, is_setting=True)
    if name in _WRONG_S3_SETTINGS or detail.startswith("Invalid endpoint"):
        reason = detail.partition(": Bucket name")[0]
        remedy = "Check the URL and the AWS_ settings."
        return DeniedError(f"cannot use {place}: {reason}", remedy, is_setting=True)
    if isinstance(error, MemoryError):
        return TemporaryError("the machine ran out of memory", "Free some, or set --memory-limit.")
    if not (isinstance(error, OSError) or _library(error) in _CLIENTS):
        return None
    if _is_denial(error):
        return DeniedError(f"access to {place} was denied: {detail}", _CREDENTIALS)
    if name == "FileExpired":
        return changed(place)
    if _library(error) in _CLIENTS or not isinstance(error, OSError):
        return _unreachable(error, place)
    if error.errno == errno.EBUSY and error.filename:
        return TemporaryError(
            f"{printable(system.absolute(str(error.filename)))} is in use by another program",
            f"Close it there. {_RETRY}",
        )
    if error.errno in _NO_ROOM:
        return TemporaryError(
            f"the disk is full while working on {place} ({error.strerror})",
            f"Free some space. {_RETRY}",
        )
    return TemporaryError(f"input or output failed while working on {place}: {detail}", _RETRY)


def _unreachable(error: Exception, place: Address) -> TemporaryError:
    detail = printable(place.hide_secrets(error)) or type(error).__name__
    return TemporaryError(f"the storage of {place} cannot be reached: {detail}", _RETRY)


def changed(place: Address | str) -> TemporaryError:
    return TemporaryError(f"{place} changed while it was in use", "Run again once it is complete.")


def _is_about_the_path(error: Exception) -> bool:
    is_wrong = getattr(error, "errno", None) in _WRONG_PLACE or system.is_bad_name(error)
    return is_wrong or isinstance(error, _ABOUT_THE_PATH)


@contextmanager
def at_storage(place: Address) -> Iterator[None]:
    """An answer about the path, such as FileNotFoundError, is no fault, and passes as it is."""
    try:
        yield
    except AbttError:
        raise
    except Exception as error:
        if place.is_local or _is_about_the_path(error):
            raise
        if type(error).__name__ == "ResourceNotFoundError":  # Azure
            raise FileNotFoundError(str(place)) from None
        fault = _translated(error, place)
        is_bad_request = isinstance(error, ValueError) and str(error).startswith("Bad Request: ")
        if not fault and _library(error) in sys.stdlib_module_names and not is_bad_request:
            raise
        # A client's own error may quote a secret, or fail to pickle on its way from a worker.
        raise fault or _unreachable(error, place) from None


def _wrong_path(error: OSError, place: Address, reading: bool) -> AbttError:
    if reading and isinstance(error, FileNotFoundError | NotADirectoryError):
        missing = printable(str(error.filename)) if error.filename else place
        hint = " A hub model is written hf://OWNER/MODEL." if place.is_local else ""
        return InputError(f"{missing} was not found: no such file", f"Check the path.{hint}")
    kind = InputError if reading else UsageError
    return kind(f"cannot use {place}: {printable(place.hide_secrets(error))}", "Check the path.")


@contextmanager
def expected_failures(place: Address, reading: bool = False) -> Iterator[None]:
    try:
        yield
    except DeniedError as error:
        raise error.as_public(reading) from None
    except AbttError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and _is_about_the_path(error):
            expected: AbttError | None = _wrong_path(error, place, reading)
        else:
            expected = _translated(error, place)
        if expected is None:
            raise
        if isinstance(expected, DeniedError):
            expected = expected.as_public(reading)
        raise expected from (error if place.is_local else None)
