"""Tables with other columns, written and read back without the product."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

SPARK = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
)
BIGQUERY = pa.struct([("list", pa.list_(pa.struct([("element", pa.float64())])))])


def _each(rows, wrap):
    return [None if row is None else wrap(row) for row in rows]


def _tensor(rows, dim):
    storage = pa.array(rows, pa.list_(pa.float32(), dim))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [dim]), storage)


FORMS = {
    "list": lambda rows, dim: pa.array(rows, pa.list_(pa.float32())),
    "doubles": lambda rows, dim: pa.array(rows, pa.large_list(pa.float64())),
    "fixed": lambda rows, dim: pa.array(rows, pa.list_(pa.float32(), dim)),
    "tensor": _tensor,
    "spark": lambda rows, dim: pa.array(_each(rows, lambda r: {"type": 1, "values": r}), SPARK),
    "bigquery": lambda rows, dim: pa.array(
        _each(rows, lambda r: {"list": [{"element": x} for x in r]}), BIGQUERY
    ),
    "text": lambda rows, dim: pa.array(_each(rows, json.dumps), pa.string()),
}


def vector_column(vectors, form="list", nulls=()):
    rows = [None if row in nulls else values for row, values in enumerate(vectors.tolist())]
    return FORMS[form](rows, vectors.shape[1])


def plain_rows(column):
    """Each vector as a list of numbers, or None."""

    def plain(cell):
        if isinstance(cell, str):
            return json.loads(cell)
        if isinstance(cell, dict):
            return cell["values"] if "values" in cell else [x["element"] for x in cell["list"]]
        return cell

    return [plain(cell) for cell in column.to_pylist()]


def documents(vectors, first_id=0, **form):
    ids = np.arange(len(vectors)) + first_id + 2**60
    texts = pa.array([f"passage {number}" for number in ids], pa.string())
    return pa.table({"id": ids, "text": texts, "embedding": vector_column(vectors, **form)})


def write_lake(folder, table, days=3):
    """Hive partitions, with the rows in order."""
    for day, rows in enumerate(np.array_split(np.arange(len(table)), days), 1):
        (folder / f"day={day}").mkdir(parents=True)
        pq.write_table(table.take(rows), folder / f"day={day}/part-0.parquet")
    return folder


def read_lake(path):
    return ds.dataset(path, partitioning="hive").to_table().sort_by("id")
