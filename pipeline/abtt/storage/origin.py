"""A file's content, found under whatever compression and archives surround it."""

import bz2
import codecs
import io
import lzma
import posixpath
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from abtt.errors import InputError, UsageError, quoted
from abtt.storage.disk import require_space
from abtt.storage.failures import comes_from_storage
from abtt.storage.location import Location
from abtt.storage.streams import Reader, Stream, peek

_MAX_LAYERS = 4
_SNIFF_BYTES = 1024
_HEAD_BYTES = 1 << 20
_USABLE_BYTES = 1 << 14  # damage past this waits until it is reached, which --limit may not
_LONG_HEAD_BYTES = 12 << 20
_NOT_DATA = re.compile(r"(^|/)(\.[^/.][^/]*|__MACOSX|(readme|licen[cs]e|copying)[^/]*)(/|$)", re.I)
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NEVER_WIDE = re.compile(rb"\d[. ]\d|\0{8}")  # numbers in UTF-8, or a binary file's padding
# The decoders share no base class, and report a bad header or a password with built-in errors.
_DAMAGE: Any = (
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
    isal_zlib.IsalError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def _zstd(stream: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd")


_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b\x08", lambda stream: igzip.IGzipFile(fileobj=stream, mode="rb")),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.BZ2File),
    "xz": (rb"\xfd7zXZ\x00", lzma.LZMAFile),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _zstd),
}


def _is_wide(head: bytes) -> bool:
    """Whether zeros pad most line feeds, as they do in UTF-16 and UTF-32."""
    padded = max(head.count(b"\n\0"), head.count(b"\0\n"))
    return padded > max(1, head.count(b"\n") / 2) and not _NEVER_WIDE.search(head)


class Origin:
    """Opens as the innermost bytes. `head` is their start, for telling the format."""

    def __init__(self, location: Location, member: str | None = None) -> None:
        self.location = location
        self.layers: list[str] = []
        self.head = b""
        self.is_whole = False  # whether `head` is all of it
        self.estimated_size = 0
        self.offset = 0  # where the content of a plain file starts
        self._wanted = member
        self._members: dict[int, str] = {}
        self._encoding = "utf-8"
        self._is_text = self._bare_returns = False
        self._read_head()
        if member is not None and not self._members:
            raise UsageError(f"{location} is not an archive", "Leave out --member.")

    def __str__(self) -> str:
        inside = "".join(f", member {quoted(name)}" for name in self._members.values())
        return f"{self.location}{inside}"

    @property
    def suffix(self) -> str:
        """Of the innermost file's name, leaving out that of any compression."""
        name = [self.location.name, *self._members.values()][-1].lower()
        return posixpath.splitext(re.sub(r"(\.(gz|bz2|xz|zstd?)){1,4}$", "", name))[1]

    @property
    def is_plain(self) -> bool:
        """Whether any range of the content can be read directly."""
        return not (self.layers or self._is_recoded or self.location.is_http)

    @property
    def _is_recoded(self) -> bool:
        return self._bare_returns or self._encoding != "utf-8"

    def treat_as_text(self) -> None:
        """From here on, the content is UTF-8 with no byte order mark, and line feeds end its lines.

        Bytes that are not UTF-8, in a file that otherwise is, pass through as they are.
        """
        if self._is_text:
            return
        self._is_text = True
        if self.head.startswith(codecs.BOM_UTF8):
            self.offset = len(codecs.BOM_UTF8)
            self._read_head()
        elif self.head.startswith(_UTF16_MARKS) and b"\0" in self.head:  # else an odd token
            self._encoding = "utf-16"
            self._read_head()
        if _is_wide(self.head):
            raise InputError(
                f"{self} seems to be UTF-32, or UTF-16 with no byte order mark", "Save it as UTF-8."
            )
        if b"\r" in self.head and b"\n" not in self.head.rstrip(b"\n"):
            self._bare_returns = True
            self._read_head()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with ExitStack() as stack:
            yield self._content(stack, stack.enter_context(self.location.open()))

    def _content(self, stack: ExitStack, file: BinaryIO) -> Any:
        stream = self._unwrap(stack, file)
        stream.read(self.offset)
        return Stream(self._as_utf8(stream)) if self._is_recoded else stream

    def _as_utf8(self, stream: BinaryIO) -> Iterator[bytes]:
        newline = None if self._bare_returns else ""
        errors = "surrogateescape" if self._encoding == "utf-8" else "strict"
        text = io.TextIOWrapper(stream, self._encoding, errors, newline)
        with self._damage_named(self._encoding.upper()):
            while characters := text.read(_USABLE_BYTES):
                yield characters.encode(errors=errors)

    def as_file(self, spool: Location, local: bool = False) -> Location:
        """The content as a file that can seek: itself if it is one, else a copy in `spool`."""
        if self.is_plain and (self.location.is_local or not local):
            return self.location
        spool.make_dir()
        require_space(spool, self.estimated_size)
        copy = spool / "unpacked"
        with self.open() as stream, copy.create() as file:
            shutil.copyfileobj(stream, file, 1 << 20)
        return copy

    def read_long_head(self) -> None:
        if len(self.head) < _LONG_HEAD_BYTES:
            self._read_head(_LONG_HEAD_BYTES)

    def _read_head(self, size: int = _HEAD_BYTES) -> None:
        with ExitStack() as stack:
            file = stack.enter_context(self.location.open(ahead_bytes=_HEAD_BYTES))
            reader = Reader(self._content(stack, file))
            self.head = reader.read(size)
            if max(map(self.head.count, b"\n\r")) < 4 and not reader.is_damaged:
                self.head += reader.read(_LONG_HEAD_BYTES - size)
            if len(self.head) < _USABLE_BYTES:
                reader.raise_damage()
            self.is_whole = reader.at_end
            consumed = file.tell()
        if self.is_whole:
            self.estimated_size = len(self.head)
            return
        stored = self.location.size() or 0
        compressed = set(self.layers) & set(_COMPRESSIONS)
        ratio = max(1, len(self.head) / max(1, consumed)) if compressed else 1
        self.estimated_size = int(stored * ratio) - self.offset

    def _unwrap(self, stack: ExitStack, file: BinaryIO, stop_at: int | None = None) -> BinaryIO:
        layers: list[str] = []
        stream = file
        for depth in range(_MAX_LAYERS + 1):
            head, stream = peek(stream, _SNIFF_BYTES)
            layer = self._layer_of(head)
            if layer is None or depth == stop_at:
                self.layers = layers
                return stream
            layers.append(layer)
            with self._damage_named(layer):
                if layer in _COMPRESSIONS:
                    inner = _COMPRESSIONS[layer][1](stream)
                elif layer == "tar":
                    inner = self._tar_member(stack, stream, depth)
                else:
                    inner = self._zip_member(stack, file, depth)
            stream = self._guarded(inner, layer)
        raise InputError(
            f"{self} is packed more than {_MAX_LAYERS} layers deep", "Unpack it first."
        )

    @staticmethod
    def _layer_of(head: bytes) -> str | None:
        for name, (magic, _) in _COMPRESSIONS.items():
            if re.match(magic, head):
                return name
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return "zip"
        if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[100:257]:
            return "tar"
        return None

    @contextmanager
    def _damage_named(self, layer: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if comes_from_storage(error):
                raise
            raise InputError(
                f"{self}: the {layer} data is truncated, damaged or unsupported "
                f"({quoted(str(error))})",
                "Download or copy the file again, or unpack or convert it with its own tool.",
            ) from None

    def _guarded(self, inner: Any, layer: str) -> BinaryIO:
        # readinto1 hands over what is sound before a later error can discard it.
        fill = inner.readinto1 if layer in ("gzip", "bzip2", "xz") else inner.readinto

        def readinto(buffer: Any) -> int:
            with self._damage_named(layer):
                return fill(buffer)

        return Stream(readinto=readinto)  # type: ignore[return-value]

    def _zip_member(self, stack: ExitStack, file: BinaryIO, depth: int) -> Any:
        if depth:
            raise InputError(f"{self} holds a zip archive", "Unpack the outer layer first.")
        archive = stack.enter_context(zipfile.ZipFile(file))
        if depth not in self._members:
            self._choose(
                [i.filename for i in archive.infolist() if i.filename[-1:] not in "/"], depth
            )
        return stack.enter_context(archive.open(self._members[depth]))

    def _tar_member(self, stack: ExitStack, stream: BinaryIO, depth: int) -> Any:
        if depth not in self._members:
            # A tar has no index: only reading it through shows whether it holds other files.
            with ExitStack() as listing:
                whole = self._unwrap(listing, listing.enter_context(self.location.open()), depth)
                with tarfile.open(fileobj=whole, mode="r|", bufsize=1 << 16) as entries:
                    names = [entry.name for entry in entries if entry.isfile()]
                while whole.read(1 << 20):  # on to the checksum of any compression around it
                    pass
            self._choose(names, depth)
        archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16))  # noqa: SIM115
        return archive.extractfile(next(e for e in archive if e.name == self._members[depth]))

    def _choose(self, names: list[str], depth: int) -> None:
        if any(posixpath.basename(name) == "data.pkl" for name in names):
            raise InputError(
                f"{self} is a PyTorch checkpoint, a pickle that could run code when loaded",
                "Use the model's safetensors file.",
            )
        if {"xl/workbook.xml", "xl/workbook.bin"} & set(names):
            raise InputError(f"{self} is an Excel workbook", "Save the sheet as CSV.")
        wanted = None if self._members else self._wanted
        data = [name for name in names if not _NOT_DATA.search(name)] or names
        if wanted is None:
            found = data
        else:
            found = [name for name in names if name in (wanted, f"{wanted}.npy")] or [
                name for name in names if name.endswith(f"/{wanted}")
            ]
        if len(found) == 1:
            self._members[depth] = found[0]
            return
        if not names:
            raise InputError(f"{self} is an empty archive", "Download or copy the file again.")
        listed = ", ".join(map(quoted, data[:20])) + (", …" if len(data) > 20 else "")
        problem = "holds several files" if found else f"has no member {quoted(wanted or '')}"
        raise InputError(f"{self} {problem}", f"Name one with --member: {listed}.")
