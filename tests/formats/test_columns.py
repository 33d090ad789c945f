"""No wrong column is taken in silence, and a CSV's other columns come back."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.jobs.run import Job
from abtt.options import Options
from abtt.storage.location import Location
from support.tables import assert_reads_as

WORDS, VECTORS = ["a", "b", "c"], [[0.5, 1.5], [2.5, 3.0], [4.0, -1.0]]
TABLE = [b"a", b"b", b"c"], VECTORS
NESTED, FLOATS, INTEGERS = [VECTORS] * 3, [0.5, 0.25, 2.0], [[1, 2], [3, 4], [5, 6]]


def convert(source, dest, **options):
    Job("convert", [Location.parse(source)], dest, Options().but(**options)).run()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"states": NESTED, "x": FLOATS, "y": FLOATS}, "'states'"),
        ({"states": NESTED}, "'states'"),
        ({"embedding": [b"\0\1"] * 3, "x": FLOATS, "y": FLOATS}, "'embedding'"),
        ({"text_emb": ["AAAA"] * 3, "spans": INTEGERS}, "'text_emb'"),
        ({"embedding": VECTORS, "token_embeddings": NESTED}, "'token_embeddings'"),
        ({"input_ids": INTEGERS, "v": VECTORS}, "'input_ids', 'v'"),
        ({"input_ids": INTEGERS}, "'input_ids'"),
        ({"payload": ["AAAA"] * 3, "score": FLOATS, "norm": FLOATS}, "'score', 'norm'"),
        (dict.fromkeys(["q1", "q2", *"abcdefghij"], FLOATS), "10 other columns"),
    ],
)
def test_doubtful_vectors_are_refused(path, columns, cause):
    pq.write_table(pa.table({"word": WORDS, **columns}), path)
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open(path)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"embedding": VECTORS, "score": FLOATS, "norm": FLOATS, "boxes": NESTED}, {}),
        ({"v": VECTORS, "tokens": [7, 8, 9]}, {}),
        ({"v": VECTORS, "embedding": [b"\0"] * 3}, {"vector_column": "v"}),
        ({"scores": VECTORS}, {"vector_column": "scores"}),
    ],
)
def test_clear_or_confirmed_vectors_are_read(path, columns, options):
    pq.write_table(pa.table({"text": WORDS, **columns}), path)
    assert_reads_as(path, TABLE, **options)


@pytest.mark.parametrize(
    ("columns", "hint"),
    [({"token": [7, 8, 9]}, "'token', 'text'"), ({"n": [7, 8, 9], "url": WORDS}, "'url', 'n'")],
)
def test_doubtful_words_matter_only_if_needed(path, tmp_path, columns, hint):
    pq.write_table(pa.table({"text": WORDS, "v": VECTORS, **columns}), path)
    with pytest.raises(abtt.InputError, match=f"word_column=.*{hint}"):
        abtt.open(path)
    convert(path, tmp_path / "out.parquet", keep_columns=True)
    assert pq.read_table(tmp_path / "out.parquet").equals(pq.read_table(path))


@pytest.mark.parametrize("dest", ["out.parquet", "out/"])
@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "own",
    [
        {"v": [VECTORS[0], None, VECTORS[2]]},
        {"d0": [0.5, None, 4.0], "d1": [1.5, None, -1.0]},
    ],
)
def test_a_csv_keeps_its_columns(path, tmp_path, own, separator, dest):
    columns = {"id": ["007", str(2**63 + 1), "9"], "text": ['a, "b"\nc', "é", ""], "url": WORDS}
    columns |= own
    pd.DataFrame(columns).to_csv(path, sep=separator, index=False)
    convert(path, f"{tmp_path}/{dest}", keep_columns=True)
    table = pq.read_table(tmp_path / dest)
    assert list(table.to_pydict().items()) == list(columns.items())
    assert table.schema.types[-1] in (pa.float32(), pa.list_(pa.float32()))


def test_a_csv_of_vectors_alone_keeps_them(path, tmp_path):
    path.write_text("x,y\n0.5,1\nnan,2\n3,4\n")
    convert(path, tmp_path / "out.parquet", keep_columns=True, skip_bad_rows=True)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"x": [0.5, 3], "y": [1, 4]}


@pytest.mark.parametrize(
    ("data", "cause"), [(b"t,t,x,y\na,b,0.5,1\n", "one name"), (b"t,x,y\n\xe9,0.5,1\n", "UTF-8")]
)
def test_columns_that_parquet_cannot_hold(path, tmp_path, data, cause):
    path.write_bytes(data)
    with pytest.raises(abtt.InputError, match=cause):
        convert(path, tmp_path / "out.parquet", keep_columns=True)


def test_a_csv_column_left_out_is_named_once(path, tmp_path, caplog):
    pd.DataFrame({"word": WORDS, "count": 7, "pos": "n", "d0": FLOATS, "d1": FLOATS}).to_csv(path)
    convert(path, tmp_path / "out.zarr")
    assert "left out: 'count', 'pos';" in caplog.text
    assert caplog.text.count("'count'") == 1
