"""Turns the operating system's and the network's errors into expected failures."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from abtt.errors import AbttError, InputError, TemporaryError, UsageError, printable
from abtt.files.location import Location

_RETRY = "Run the same command again; finished work is kept."
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_WRONG_PLACE = {errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EEXIST}
_WRONG_S3_SETTINGS = ("ProfileNotFound", "ParamValidationError", "InvalidRegionError")
_CREDENTIALS = "Check the permissions, or the credentials in the environment."


def _translated(error: Exception, place: Location, reading: bool) -> AbttError | None:
    detail = printable(place.hide_secrets(error))
    library = type(error).__module__.partition(".")[0]
    if "Credentials" in type(error).__name__:
        return UsageError(f"no credentials were found for {place}", _CREDENTIALS)
    if type(error).__name__ in _WRONG_S3_SETTINGS or detail.startswith("Invalid endpoint"):
        reason = printable(
            " ".join(place.hide_secrets(error).split()).partition(": Bucket name")[0]
        )
        return UsageError(f"cannot use {place}: {reason}", "Check the URL and the AWS_ settings.")
    if library in ("botocore", "aiobotocore", "aiohttp"):
        return TemporaryError(f"the storage of {place} cannot be reached: {detail}", _RETRY)
    if isinstance(error, MemoryError):
        return TemporaryError("the machine ran out of memory", "Free some, or set --memory-limit.")
    if not isinstance(error, OSError):
        return None
    if error.errno in _NO_ROOM:
        return TemporaryError(
            f"the disk is full while working on {place} ({error.strerror})",
            f"Free some space. {_RETRY}",
        )
    if reading and isinstance(error, FileNotFoundError | NotADirectoryError):
        missing = printable(str(error.filename)) if error.filename else place
        hint = " A hub model is written hf://OWNER/MODEL." if place.is_local else ""
        return InputError(f"{missing} was not found: no such file", f"Check the path.{hint}")
    kind = InputError if reading else UsageError
    if isinstance(error, PermissionError):
        return kind(f"access to {place} was denied: {detail}", _CREDENTIALS)
    if isinstance(error, FileNotFoundError) or error.errno in _WRONG_PLACE:
        return kind(f"cannot use {place}: {detail}", "Check the path.")
    return TemporaryError(f"input or output failed while working on {place}: {detail}", _RETRY)


@contextmanager
def expected_failures(place: Location, reading: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        expected = _translated(error, place, reading)
        if expected is None:
            raise
        raise expected from (None if place.storage_options else error)
