"""Parquet's footers and page headers, which are Thrift, as dictionaries by field id."""

from collections import deque
from typing import Any

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}
Struct = dict[int, list[Any]]  # each field's id gives its type and its value
# The thousands of parts of a data set mostly start their footers with the same bytes.
_recent_schemas: deque[tuple[bytes, list[Struct]]] = deque(maxlen=4)


def read_thrift(stream: Any, kind: int) -> Any:
    if kind == TType.LIST:
        inner, count = stream.readListBegin()
        items = [read_thrift(stream, inner) for _ in range(count)]
        stream.readListEnd()
        return inner, items
    if kind != TType.STRUCT:
        return getattr(stream, f"read{_SCALARS[kind]}")()
    fields: Struct = {}
    stream.readStructBegin()
    while (header := stream.readFieldBegin())[1] != TType.STOP:
        fields[header[2]] = [header[1], read_thrift(stream, header[1])]
        stream.readFieldEnd()
    stream.readStructEnd()
    return fields


def _write(stream: Any, kind: int, value: Any) -> None:
    if kind == TType.LIST:
        inner, items = value
        stream.writeListBegin(inner, len(items))
        for item in items:
            _write(stream, inner, item)
        stream.writeListEnd()
    elif kind == TType.STRUCT and isinstance(value, bytes):  # packed already
        stream.trans.write(value)
    elif kind == TType.STRUCT:
        stream.writeStructBegin("")
        for number, (inner, field) in value.items():
            stream.writeFieldBegin("", inner, number)
            _write(stream, inner, field)
            stream.writeFieldEnd()
        stream.writeFieldStop()
        stream.writeStructEnd()
    else:
        getattr(stream, f"write{_SCALARS[kind]}")(value)


def unpacked(data: bytes) -> Struct:
    return read_thrift(TCompactProtocol(TMemoryBuffer(data)), TType.STRUCT)


def schema_in(footer: bytes) -> list[Struct]:
    """Its first list, without the cost of the row groups that follow. It must not be changed."""
    for start, elements in tuple(_recent_schemas):
        if footer.startswith(start):
            return elements
    stream = TCompactProtocol(buffer := TMemoryBuffer(footer))
    stream.readStructBegin()
    while (kind := stream.readFieldBegin()[1]) != TType.LIST:
        read_thrift(stream, kind)
        stream.readFieldEnd()
    _, elements = read_thrift(stream, kind)
    _recent_schemas.append((footer[: buffer.cstringio_buf.tell()], elements))
    return elements


def packed(struct: Struct) -> bytes:
    _write(TCompactProtocol(buffer := TMemoryBuffer()), TType.STRUCT, struct)
    return buffer.getvalue()
