"""What differs between Linux, macOS and Windows, behind plain names."""

import ctypes
import errno
import os
import re
import shutil
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from abtt.storage.together import together

# Virus scanners and indexers open each new file for a moment.
_WAITS_FOR_OTHERS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)

if sys.platform == "win32":
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _READ_ATTRIBUTES, _DELETE, _SHARE_ALL = 0x80, 0x10000, 7
    _OPEN_EXISTING, _FOLDERS_TOO, _SHARING_VIOLATION = 3, 0x02000000, 32
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.argtypes = (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
    _kernel.CreateFileW.restype = HANDLE

    def _last_error(path: str | Path) -> OSError:
        code = ctypes.get_last_error()
        return OSError(None, ctypes.FormatError(code), os.fspath(path), code)

    @contextmanager
    def _handle(path: str | Path, access: int, shared: int) -> Iterator[HANDLE]:
        arguments = (os.fspath(path), access, shared, None, _OPEN_EXISTING, _FOLDERS_TOO, None)
        if (number := _kernel.CreateFileW(*arguments)) == HANDLE(-1).value:
            raise _last_error(path)
        try:
            yield HANDLE(number)
        finally:
            _kernel.CloseHandle(HANDLE(number))

    def _open_alone(path: Path) -> None:
        with _handle(path, _DELETE, shared=0):
            pass

    def _patiently(action: Callable[[], None], path: str | Path) -> None:
        """Windows neither deletes nor replaces a file that is read-only, or open anywhere."""
        for wait in _WAITS_FOR_OTHERS:
            with suppress(PermissionError):
                return action()
            time.sleep(wait)
        try:
            action()
        except PermissionError as error:
            if error.winerror == _SHARING_VIOLATION:
                raise OSError(errno.EBUSY, error.strerror, os.fspath(path)) from None
            raise

    def _allow_writing(path: str | Path) -> None:
        if not os.access(path, os.W_OK):
            with suppress(OSError):
                os.chmod(path, stat.S_IWRITE)

else:
    import fcntl


def absolute(path: str) -> str:
    """With forward slashes everywhere, as in C:/data and //server/share/data."""
    if sys.platform == "win32":
        path = re.sub(r"^//\?/UNC(?=/)", "/", path.replace("\\", "/"))
        path = re.sub(r"^/(/\?/)?(?=[A-Za-z]:)", "", path)  # from \\?\C:\ or file:///C:/
    return os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")


def is_bad_name(error: Exception) -> bool:
    """Whether Windows refused a character of a path, such as a colon or an asterisk."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename
    return sys.platform == "win32" and bool(is_invalid)


def is_link(path: str | Path) -> bool:
    """A symbolic link, or one of Windows' junctions."""
    if sys.platform == "win32":
        with suppress(OSError):
            if os.lstat(path).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
                return True
    return os.path.islink(path)


def changed_at(path: str | Path, status: os.stat_result) -> int:
    """When the file last changed in any way. On Windows, st_ctime is when it was created."""
    if sys.platform == "win32":
        times = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO; the fourth is its ChangeTime
        with _handle(path, _READ_ATTRIBUTES, _SHARE_ALL) as handle:
            if not _kernel.GetFileInformationByHandleEx(handle, 0, times, ctypes.sizeof(times)):
                raise _last_error(path)
        return times[3]
    return status.st_ctime_ns


def bytes_on_disk(status: os.stat_result) -> int:
    return 512 * status.st_blocks if hasattr(status, "st_blocks") else status.st_size


def resize(file: BinaryIO, size: int) -> None:
    """On Windows, `truncate` would write every new byte as a zero."""
    if sys.platform == "win32":
        file.flush()
        os.lseek(file.fileno(), size, os.SEEK_SET)
        if not _kernel.SetEndOfFile(HANDLE(msvcrt.get_osfhandle(file.fileno()))):
            raise _last_error(file.name)
    else:
        file.truncate(size)


def refuse_if_open(places: Iterable[Path]) -> None:
    """Raises EBUSY if an open file would keep these files or folders from being replaced."""
    if sys.platform == "win32":
        for file in filter(Path.is_file, (f for top in places for f in (top, *top.rglob("*")))):
            _patiently(partial(_open_alone, file), file)


def replace(source: str | Path, target: str | Path) -> None:
    if sys.platform == "win32":
        _allow_writing(target)
        try:
            _patiently(partial(os.replace, source, target), source)
        except OSError:
            refuse_if_open([Path(target), Path(source)])  # that is reported as access denied
            raise
    else:
        os.replace(source, target)


def exchange(one: str, other: str) -> bool:
    """Swap two names in one step. False if that was not done, as on Windows or NFS."""
    if sys.platform == "win32":
        return False
    library, here, swap = ctypes.CDLL(None), -100, 2  # AT_FDCWD; RENAME_EXCHANGE or RENAME_SWAP
    first, second = os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        return hasattr(library, "renamex_np") and library.renamex_np(first, second, swap) == 0
    return hasattr(library, "renameat2") and library.renameat2(here, first, here, second, swap) == 0


def delete(path: str | Path) -> None:
    """One file or link, if it is there."""
    with suppress(FileNotFoundError):
        if sys.platform == "win32":
            _allow_writing(path)
            _patiently(partial(os.unlink, path), path)
        else:
            os.unlink(path)


def _files_in(folder: str) -> Iterator[str]:
    """Links count as files, and are not followed."""
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False) and not is_link(entry.path):
            yield from _files_in(entry.path)
        else:
            yield entry.path


def delete_tree(root: str) -> None:
    """Deleting a synced file waits on the disk, so gigabytes of them go faster side by side."""
    files = list(_files_in(root))
    together(delete, files, at_once=4 if len(files) > 100 else 1)
    shutil.rmtree(root)


def delete_and_close(path: Path, descriptor: int) -> None:
    """A lock file, so that no other process is left holding a lock on a file with no name."""
    if sys.platform == "win32":
        os.close(descriptor)
        with suppress(OSError):  # the next holder has opened it already
            path.unlink()
    else:
        path.unlink()
        os.close(descriptor)


def sync_descriptor(descriptor: int, through_drive: bool = True) -> None:
    """On macOS, fsync stops at the drive's cache. Emptying that covers all earlier syncs too."""
    if through_drive and sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # network volumes lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path, through_drive: bool = True) -> None:
    """Flush one file, or one folder's list of names, to the disk."""
    if sys.platform == "win32":  # it syncs no folder, and only a file that is open for writing
        if not path.is_dir():
            mode = path.stat().st_mode
            _allow_writing(path)
            with open(path, "r+b") as file:
                os.fsync(file.fileno())
            if not mode & stat.S_IWRITE:
                path.chmod(mode)
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor, through_drive)
    finally:
        os.close(descriptor)


def has_direct_io() -> bool:
    return all(hasattr(os, name) for name in ("O_DIRECT", "preadv", "pwritev"))


def set_direct(descriptor: int, direct: bool) -> None:
    """Only where `has_direct_io`."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_DIRECT
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT * direct)


@cache
def total_memory() -> int:
    return psutil.virtual_memory().total


def peak_memory() -> int:
    """This process's peak resident bytes."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # there, getrusage also counts what the parent held when it forked
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
                return 1024 * int(found[1])
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def process_space() -> str | None:
    """Names the space in which process ids mean something: containers can share a host name."""
    if sys.platform == "linux":
        with suppress(OSError):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    return None


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Processes started in here ignore Ctrl-C for good.

    This one gets the signal afterwards, except on Windows, where it must be pressed again.
    """
    if sys.platform == "win32":
        _kernel.SetConsoleCtrlHandler(None, True)
        restore = partial(_kernel.SetConsoleCtrlHandler, None, False)
    else:
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # starting it lifts the block
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        restore = partial(signal.pthread_sigmask, signal.SIG_SETMASK, before)
    try:
        yield
    finally:
        restore()


def tls_context() -> Any:
    """The system's own certificates, or None where OpenSSL finds them itself or is told where.

    python.org's Python for macOS has none, and Windows fetches a root only when it is asked.
    """
    if sys.platform == "linux" or {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys():
        return None
    import ssl

    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
