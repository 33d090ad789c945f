"""Another writer of a local Delta table: deltalake, or Spark as imitated by Delta's protocol.

deltalake writes no deletion vectors and escapes every path, so Spark's commits are made by hand.
"""

import json
import re
import struct
import time
import uuid
import zlib
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder, write_deltalake

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_FEATURES_SINCE = {"appendOnly": 2, "invariants": 2, "checkConstraints": 3, "changeDataFeed": 4}
_ADD_KEYS = ("path", "partitionValues", "size", "modificationTime", "stats", "deletionVector")


def rows_of(table, version=None):
    """The rows that a reader sees, without those that a vector deletes, in the order of `id`."""
    query = QueryBuilder().register("t", DeltaTable(table, version=version))
    found = pa.table(query.execute("select * from t").read_all()).to_pylist()
    return sorted(found, key=lambda row: row["id"])


def version_of(table):
    return max(int(file.stem) for file in (table / "_delta_log").glob("?" * 20 + ".json"))


def actions_of(table, version=None):
    """The log's actions in order, from the last checkpoint up to that version."""
    log, last = table / "_delta_log", version_of(table) if version is None else version
    points = [int(file.name[:20]) for file in log.glob("*.checkpoint.parquet")]
    first, actions = max((n for n in points if n <= last), default=-1), []
    if first >= 0:
        point = pq.read_table(log / f"{first:020}.checkpoint.parquet")
        rows = point.to_pylist(maps_as_pydicts="strict")
        actions += ({kind: _without_nulls(row[kind])} for row in rows for kind in row if row[kind])
    for number in range(first + 1, last + 1):
        actions += map(json.loads, (log / f"{number:020}.json").read_bytes().splitlines())
    return actions


def _without_nulls(action):
    return {key: value for key, value in action.items() if value is not None}


def _key(action):
    vector = action.get("deletionVector") or {}
    return action["path"], vector.get("pathOrInlineDv"), vector.get("offset")


def live_adds(table, version=None):
    """The `add` of each live file. As in the protocol, its key is its spelling and its vector."""
    live = {}
    for action in actions_of(table, version):
        if add := action.get("add"):
            live[_key(add)] = _without_nulls({key: add.get(key) for key in _ADD_KEYS})
        elif remove := action.get("remove"):
            live.pop(_key(remove), None)
    return list(live.values())


def latest(table, kind):
    """The `protocol` or `metaData` that is in force."""
    return [action[kind] for action in actions_of(table) if kind in action][-1]


def commit(table, *actions, operation="WRITE"):
    """As Spark spells it, with letters outside ASCII left as they are."""
    info = {"timestamp": int(time.time() * 1000), "operation": operation, "engineInfo": "Spark"}
    lines = (json.dumps(each, ensure_ascii=False) for each in ({"commitInfo": info}, *actions))
    (table / f"_delta_log/{version_of(table) + 1:020}.json").write_bytes("\n".join(lines).encode())


def _add(add, is_change=True):
    return {"add": add | {"dataChange": is_change}}


def _remove(add, is_change=True):
    kept = {k: v for k, v in add.items() if k not in ("modificationTime", "stats")}
    more = {"deletionTimestamp": int(time.time() * 1000), "extendedFileMetadata": True}
    return {"remove": kept | more | {"dataChange": is_change}}


def _escaped(characters, text):
    return re.sub(characters, lambda found: f"%{ord(found[0]):02X}", text)


def write_file(table, rows, partition):
    """A data file where Spark puts it, and its `add`. `partition` has the log's texts."""
    folders = "".join(
        f"{key}=" + _escaped(r"""["#%'*/:=?\\{\[\]^]""", text or "__HIVE_DEFAULT_PARTITION__") + "/"
        for key, text in partition.items()
    )
    file = table / (name := f"{folders}part-00000-{uuid.uuid4()}.c000.snappy.parquet")
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows.drop_columns([key for key in partition if key in rows.column_names]), file)
    return {
        "path": _escaped(r"[ %<>|}`]", name),
        "partitionValues": partition,
        "size": file.stat().st_size,
        "modificationTime": int(time.time() * 1000),
        "stats": json.dumps({"numRecords": len(rows)}),
    }


def append(table, rows, **options):
    write_deltalake(table, rows, mode="append", **options)


def append_as_spark(table, rows, partition):
    commit(table, _add(write_file(table, rows, partition)))


def delete(table, ids):
    """By writing the files again."""
    DeltaTable(table).delete(f"id in ({', '.join(map(str, ids))})")


def with_features(table, *features, readers_too=True):
    """The action that raises the protocol to one with these features."""
    old = latest(table, "protocol")
    implied = [name for name, since in _FEATURES_SINCE.items() if since <= old["minWriterVersion"]]
    writers = implied if old["minWriterVersion"] < 7 else old["writerFeatures"]
    new = old | {"minWriterVersion": 7, "writerFeatures": sorted({*writers, *features})}
    if readers_too:
        readers = sorted({*(old.get("readerFeatures") or ()), *features})
        new |= {"minReaderVersion": 3, "readerFeatures": readers}
    return {"protocol": new}


def _vector_file(table, add):
    text = add["deletionVector"]["pathOrInlineDv"]
    words = [
        sum(_Z85.index(c) * 85 ** (4 - n) for n, c in enumerate(text[start : start + 5]))
        for start in range(0, 20, 5)
    ]
    return table / f"deletion_vector_{uuid.UUID(bytes=struct.pack('>4I', *words))}.bin"


def _deleted_places(table, add):
    if "deletionVector" not in add:
        return set()
    count = add["deletionVector"]["cardinality"]
    return set(struct.unpack(f"<{count}H", _vector_file(table, add).read_bytes()[37:-4]))


def _with_vector(table, add, places):
    """One roaring bitmap of one array, which holds up to 4,096 places."""
    header = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(places) - 1, 16)
    data, name = header + struct.pack(f"<{len(places)}H", *sorted(places)), uuid.uuid4()
    content = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (table / f"deletion_vector_{name}.bin").write_bytes(content)
    words = struct.unpack(">4I", name.bytes)
    text = "".join(_Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    vector = {"storageType": "u", "pathOrInlineDv": text, "offset": 1}
    return add | {"deletionVector": vector | {"sizeInBytes": len(data), "cardinality": len(places)}}


def _read_file(table, add):
    return pq.ParquetFile(table / unquote(add["path"])).read()


def delete_by_vector(table, ids):
    """Leaves the files as they are. A file that loses all of its rows is removed."""
    actions, ids = [with_features(table, "deletionVectors")], set(ids)
    for add in live_adds(table):
        held, before = _read_file(table, add)["id"].to_pylist(), _deleted_places(table, add)
        if (places := before | {n for n, each in enumerate(held) if each in ids}) != before:
            actions.append(_remove(add))
            if len(places) < len(held):
                counted = add | {"stats": json.dumps({"numRecords": len(held)})}
                actions.append(_add(_with_vector(table, counted, places)))
    commit(table, *actions, operation="DELETE")


def restore(table, version):
    DeltaTable(table).restore(version)


def restore_as_spark(table, version):
    """The files of that version. Raises FileNotFoundError if a vacuum or a clean-up took any."""
    now, then = ({_key(add): add for add in live_adds(table, n)} for n in (None, version))
    for add in then.values():
        _deleted_places(table, add), (table / unquote(add["path"])).stat()
    gone = (_remove(add) for key, add in now.items() if key not in then)
    back = (_add(add) for key, add in then.items() if key not in now)
    commit(table, *gone, *back, operation="RESTORE")


def compact(table):
    DeltaTable(table).optimize.compact()


def compact_as_spark(table):
    """One file for each partition that has several, or that has a deletion vector."""
    groups, actions = {}, []
    for add in live_adds(table):
        groups.setdefault(frozenset(add["partitionValues"].items()), []).append(add)
    schema = pa.schema(DeltaTable(table).schema().to_arrow())
    for adds in groups.values():
        if len(adds) > 1 or "deletionVector" in adds[0]:
            rows = []
            for add in adds:
                gone, held = _deleted_places(table, add), _read_file(table, add).to_pylist()
                rows += (row for n, row in enumerate(held) if n not in gone)
            new = write_file(table, pa.Table.from_pylist(rows, schema), adds[0]["partitionValues"])
            actions += [*(_remove(add, False) for add in adds), _add(new, False)]
    commit(table, *actions, operation="OPTIMIZE")


def vacuum(table):
    """As Spark does with no retention: all but hidden files and those that are live."""
    adds = live_adds(table)
    live = {table / unquote(add["path"]) for add in adds}
    live |= {_vector_file(table, add) for add in adds if "deletionVector" in add}
    for file in [*table.rglob("*")]:
        is_hidden = any(name[0] in "_." for name in file.relative_to(table).parts)
        if file.is_file() and not is_hidden and file not in live:
            file.unlink()


def checkpoint(table):
    DeltaTable(table).create_checkpoint()


def clean_up_log(table):
    """A checkpoint, and nothing before it, as after the log's 30 days."""
    checkpoint(table)
    last = f"{version_of(table):020}"
    for file in [*(table / "_delta_log").glob("0*")]:
        if file.name < last:
            file.unlink()


def comment(table, column, text):
    metadata = latest(table, "metaData")
    schema = json.loads(metadata["schemaString"])
    next(each for each in schema["fields"] if each["name"] == column)["metadata"]["comment"] = text
    changed = metadata | {"schemaString": json.dumps(schema, ensure_ascii=False)}
    commit(table, {"metaData": changed}, operation="CHANGE COLUMN")


def set_properties(table, properties):
    metadata = latest(table, "metaData")
    actions = [{"metaData": metadata | {"configuration": metadata["configuration"] | properties}}]
    if properties.get("delta.enableChangeDataFeed") == "true":
        actions.append(with_features(table, "changeDataFeed", readers_too=False))
    commit(table, *actions, operation="SET TBLPROPERTIES")
