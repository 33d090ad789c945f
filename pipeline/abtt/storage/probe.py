"""Tries what a job needs of a file system that is not tested, before the work starts."""

import errno
import io
import uuid
from collections.abc import Callable
from contextlib import suppress

from abtt.errors import AbttError, TemporaryError, UsageError
from abtt.storage import objects
from abtt.storage.location import Location

_FIRST, _SECOND = b"abtt probe\n", b"abtt probe, second\n"
_NOT_OFFERED = (NotImplementedError, AttributeError, TypeError, ValueError, io.UnsupportedOperation)


class _Abandoned(Exception):
    pass


def _holds(file: Location, data: bytes) -> bool:
    return file.exists() and file.read_bytes() == data


def _creates_only_if_absent(file: Location) -> bool:
    made = file.write_if_absent(_FIRST)
    return made and not file.write_if_absent(_SECOND) and _holds(file, _FIRST)


def _lists_versions(file: Location) -> bool:
    file.write_bytes(_FIRST)
    listed = file.parent.listing().get(file.name, {}).get("version")
    return listed is not None and listed == file.fingerprint()["version"]


def _withholds_uploads(file: Location) -> bool:
    with suppress(_Abandoned), file.create() as out:
        out.write(_FIRST)
        raise _Abandoned
    if file.exists():
        return False
    with file.create() as out:
        out.write(_SECOND)
    return _holds(file, _SECOND)


def _copies_at_once(file: Location) -> bool:
    source = file.parent / "original"
    for data in (_FIRST, _SECOND):  # the second copy replaces the first
        source.write_bytes(data)
        objects.copy(source, file)
        if not _holds(file, data):
            return False
    return True


def _deletes(file: Location) -> bool:
    file.write_bytes(_FIRST)
    file.remove()
    return not file.exists()


_NEEDS: dict[str, Callable[[Location], bool]] = {
    "create a file only if it is absent": _creates_only_if_absent,
    "list a version or a time for each file": _lists_versions,
    "keep an unfinished upload unpublished": _withholds_uploads,
    "copy a file and wait until the copy is whole": _copies_at_once,
    "delete a file": _deletes,
}


def _passes(check: Callable[[Location], bool], file: Location) -> bool:
    """Trouble with the network or with credentials is no verdict, and is raised."""
    try:
        return check(file)
    except AbttError:
        raise
    except _NOT_OFFERED:
        return False
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP):
            return False
        raise


def require_fit_for_jobs(work: Location, dest: Location) -> None:
    if work.is_local or work.is_s3 or work.url.startswith("memory://"):
        return
    folder = work / f"probe-{uuid.uuid4().hex}"
    witness = folder / "witness"

    def can_write(file: Location) -> bool:
        folder.make_dir()
        file.write_bytes(_FIRST)
        return True

    try:
        if not _passes(can_write, witness):
            raise _unfit(dest, "write a file")
        for number, (need, check) in enumerate(_NEEDS.items()):
            if _passes(check, folder / str(number)):
                continue
            # The run that holds the destination tidies the work folder, these files included.
            if not witness.exists():
                raise TemporaryError(f"another run is writing {dest}", "Try again when it ends.")
            raise _unfit(dest, need)
    finally:
        with suppress(Exception):
            folder.remove()
            work.remove_if_empty()


def _unfit(dest: Location, need: str) -> UsageError:
    return UsageError(
        f"{dest} cannot be written safely: its file system cannot {need}",
        "Write to a local or mounted folder, or to S3, and copy the result from there.",
    )
