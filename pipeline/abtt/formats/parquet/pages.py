"""The sizes of a Parquet column's pages, which its footer does not give.

Arrow holds a page whole, and DuckDB writes pages of 100 MB where others write 1 MB.
"""

from dataclasses import dataclass
from typing import Any

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

from abtt.formats.parquet.thrift import read_thrift

_HEADER_BYTES = 1 << 18  # its statistics may hold two long values
_PAGES_SEEN = 3
_LARGE_PAGE = 16 << 20
_PLAIN_SIZE, _STORED_SIZE, _VALUES = 2, 3, 1  # field ids in parquet.thrift
_DATA, _DICTIONARY, _DATA_V2 = 5, 7, 8


@dataclass(frozen=True)
class Page:
    values: int
    plain_bytes: int
    stored_bytes: int
    is_dictionary: bool


def first_pages(stream: Any, chunk: Any) -> list[Page]:
    """Those of a column in a row group. Damage ends the list, and is for Arrow to name."""
    place = chunk.dictionary_page_offset or chunk.data_page_offset
    end, pages = place + chunk.total_compressed_size, list[Page]()
    while place < end and len(pages) < _PAGES_SEEN:
        stream.seek(place)
        held = TMemoryBuffer(stream.read(min(_HEADER_BYTES, end - place)))
        try:
            header = read_thrift(TCompactProtocol(held), TType.STRUCT)
            kind = next(kind for kind in (_DATA, _DICTIONARY, _DATA_V2) if kind in header)
            fields = header[kind][1][_VALUES], header[_PLAIN_SIZE], header[_STORED_SIZE]
            values, plain, stored = (int(value) for _, value in fields)
        except (TException, EOFError, LookupError, StopIteration, TypeError, ValueError):
            break
        if not (0 <= stored <= end - place and 0 <= plain <= chunk.total_uncompressed_size):
            break
        pages.append(Page(values, plain, stored, kind == _DICTIONARY))
        place += held.cstringio_buf.tell() + stored
    return pages


def decoded_bytes(chunk: Any, pages: list[Page]) -> int:
    """About the size in memory. A dictionary stores a value once, however many rows have it."""
    size = chunk.total_uncompressed_size
    if pages and pages[0].is_dictionary and pages[0].values > 0:
        return max(size, chunk.num_values * pages[0].plain_bytes // pages[0].values)
    return size


def held_bytes(chunk: Any, pages: list[Page]) -> int:
    """What Arrow holds of a column as it reads: the dictionary, and a page in both its forms."""
    largest = max((page.plain_bytes + page.stored_bytes for page in pages), default=0)
    dictionary = sum(page.plain_bytes for page in pages if page.is_dictionary)
    # Its allocator may not yet have given back the page before.
    freed = max((page.stored_bytes for page in pages if page.stored_bytes > _LARGE_PAGE), default=0)
    return largest + dictionary + freed if pages else 2 * chunk.total_uncompressed_size
