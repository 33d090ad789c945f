"""A Delta table's protocol, properties and columns: what they demand, and how they change."""

import json
import re
import uuid
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
# The features that a protocol below version 7 implies, with the version that brought each.
_IMPLIED = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
_FEATURES = {
    *_IMPLIED,
    "deletionVectors",
    "domainMetadata",
    "inCommitTimestamp",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
# What turns on one of those that asks more of a writer than we do.
_RULES = re.compile(r"(?is)delta\.(constraints\..*|appendOnly=true|columnMapping\.mode=(name|id))")
_COLUMN_RULES = re.compile(r'"(delta\.(?:invariants|generationExpression|identity\.start))":')


def unmet_demands(table: Any) -> Iterator[str]:
    protocol = table.protocol()
    if protocol.min_writer_version > 7:
        yield f"the writer version {protocol.min_writer_version}"
    for feature in sorted(set(protocol.writer_features or ()) - _FEATURES):
        yield f"the feature {feature}"
    for key, value in table.metadata().configuration.items():
        if _RULES.fullmatch(f"{key}={value}"):
            yield f"the property {key}"
    for rule in _COLUMN_RULES.findall(table.schema().to_json()):
        yield f"a column with {rule}"


def columns_of(table: Any) -> Json:
    return json.loads(table.schema().to_json())


def bare(columns: Any) -> Any:
    """Without comments and other notes, which change no row."""
    if isinstance(columns, dict):
        return {key: bare(value) for key, value in columns.items() if key != "metadata"}
    return list(map(bare, columns)) if isinstance(columns, list) else columns


def _annotated(new: Any, found: Any, last: Any) -> Any:
    """`new` with the notes `found` in the table, but for those that we change since our `last`."""
    if isinstance(new, list):  # of fields
        found, last = ({field["name"]: field for field in each or ()} for each in (found, last))
        return [_annotated(f, found.get(f["name"]), last.get(f["name"])) for f in new]
    if not (isinstance(new, dict) and isinstance(found, dict)):
        return new
    last = last if isinstance(last, dict) else {}
    merged = {k: _annotated(new[k], found.get(k), last.get(k)) for k in new if k != "metadata"}
    if "metadata" not in new:
        return merged
    ours, before, is_same = new["metadata"], last.get("metadata", {}), bare(new) == bare(found)
    theirs = {
        key: note
        for key, note in found.get("metadata", {}).items()
        if (key == "comment" or (is_same and not key.startswith("abtt.")))
        and note != before.get(key)
        and ours.get(key) == before.get(key)
    }
    return merged | {"metadata": ours | theirs}


def _protocol(table: Any, columns: Json) -> Json | None:
    """None if the table's own will do. It is never lowered."""
    if '"timestamp_ntz"' not in json.dumps(bare(columns)):
        return None if table else {"minReaderVersion": 1, "minWriterVersion": 2}
    readers, writers = {"timestampNtz"}, {"timestampNtz"}
    if old := table and table.protocol():
        if readers <= set(old.reader_features or ()):
            return None
        implied = (name for name, since in _IMPLIED.items() if since <= old.min_writer_version < 7)
        writers.update(old.writer_features or implied)
        readers.update(old.reader_features or (), writers & {"columnMapping"})
    features = {"readerFeatures": sorted(readers), "writerFeatures": sorted(writers)}
    return {"minReaderVersion": 3, "minWriterVersion": 7, **features}


def header_changes(
    table: Any, columns: Json, partitions: list[str], last: Json | None, now: int
) -> Iterator[Json]:
    """The actions that give a table these columns. `last` are those of our last commit."""
    if protocol := _protocol(table, columns):
        yield {"protocol": protocol}
    about: Json = {"id": str(uuid.uuid4()), "createdTime": now, "configuration": {}}
    if table:
        old, found = table.metadata(), columns_of(table)
        columns = _annotated(columns, found, last)
        if (columns, partitions) == (found, old.partition_columns):
            return
        about = {"id": old.id, "createdTime": old.created_time, "configuration": old.configuration}
        about |= {"name": old.name, "description": old.description}
    layout = {"schemaString": json.dumps(columns), "partitionColumns": partitions}
    yield {"metaData": about | layout | {"format": {"provider": "parquet", "options": {}}}}
