"""--output-column: the result lies beside the original vectors, which stay as they are."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import abtt
from support.cli import cli
from support.lakes import FORMS, documents, plain_rows, read_lake, write_lake

ROWS = (np.random.default_rng(0).normal(size=(60, 6)) + 1).astype(np.float32)
WIDER = {"method": "rotate", "dim": 11}


def mapped(rows):
    matrix, _ = abtt.fit(rows, **WIDER).to_affine()
    return rows @ matrix


def save(table, path):
    pq.write_table(table, path)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_the_original_column_stays_in_any_form(tmp_path, form):
    source = save(documents(ROWS, form=form), tmp_path / "docs.parquet")
    abtt.run(source, tmp_path / "o.parquet", keep_columns=True, output_column="small", **WIDER)
    found, given = pq.read_table(tmp_path / "o.parquet"), pq.read_table(source)
    assert found.drop_columns("small").equals(given) and found.column_names[-1] == "small"
    originals = np.float32(plain_rows(given["embedding"]))
    np.testing.assert_allclose(found["small"].to_pylist(), mapped(originals), atol=1e-4)


def test_bits_that_do_not_fill_their_last_byte_and_a_null(tmp_path):
    source = save(documents(ROWS, nulls=[0]), tmp_path / "docs.parquet")
    abtt.run(source, f"{tmp_path}/o/", output_column="bits", dtype="bit", **WIDER)
    found = read_lake(tmp_path / "o")
    assert found["bits"].to_pylist() == [None, *np.packbits(mapped(ROWS[1:]) > 0, 1).tolist()]
    assert found.schema.field("bits").metadata == {b"abtt.bits": b"11"}


def test_a_result_too_wide_for_numbered_columns_gets_its_own(tmp_path):
    table = pa.table({f"dim_{n}": column for n, column in enumerate(ROWS.T)})
    source, dest = save(table, tmp_path / "wide.parquet"), tmp_path / "o.parquet"
    abtt.run(source, dest, **WIDER)
    np.testing.assert_allclose(pq.read_table(dest)["vector"].to_pylist(), mapped(ROWS), atol=1e-5)
    abtt.run(source, dest, output_column="small", overwrite=True, **WIDER)
    found = pq.read_table(dest)
    assert found.drop_columns("small").equals(table)
    np.testing.assert_allclose(found["small"].to_pylist(), mapped(ROWS), atol=1e-5)


def test_reading_it_back_asks_which_column(tmp_path):
    source, dest = save(documents(ROWS), tmp_path / "docs.parquet"), tmp_path / "o.parquet"
    cli("convert", source, dest, "--keep-columns", "--output-column", "small")
    assert "--vector-column" in cli("inspect", dest, "--word-column", "id", code=65).stderr
    for name in ("embedding", "small"):
        back = abtt.open(dest, word_column="id", vector_column=name)
        assert np.array_equal(np.asarray(back.vectors), ROWS)


@pytest.mark.parametrize(
    ("dest", "flags", "message"),
    [
        ("o/", "--output-column embedding", "already has a column"),
        ("o/", "--output-column day", "already has a column"),
        ("o/", "--output-column=", "is empty"),
        ("o", "--output-column TEXT --to delta", "differ only in case"),
        ("o.parquet", "--output-column small --no-keep-columns", "Leave out --no-keep-columns"),
        ("o.npy", "--output-column small", "End DEST in .parquet"),
    ],
)
def test_refusals(tmp_path, dest, flags, message):
    lake = write_lake(tmp_path / "lake", documents(ROWS))
    done = cli("run", lake, f"{tmp_path}/{dest}", "-D", 1, *flags.split(), code=None)
    assert done.returncode and message in done.stderr and not (tmp_path / dest).exists()


def test_a_word_table_has_no_columns_to_add_to(source, tmp_path):
    with pytest.raises(abtt.UsageError, match="no columns"):
        abtt.run(source, f"{tmp_path}/o/", output_column="small")


@pytest.mark.parametrize("to_format", ["parquet-dataset", "delta"])
def test_an_update_with_int8_writes_only_the_new_part(tmp_path, to_format):
    lake, dest = write_lake(tmp_path / "lake", documents(ROWS[:40], form="fixed")), tmp_path / "o"
    abtt.fit(ROWS, **WIDER).save(frozen := tmp_path / "t.npz")
    job = {"transform": frozen, "dtype": "int8", "to_format": to_format, "incremental": True}
    abtt.run(lake, dest, output_column="small", **job)
    pq.write_table(documents(ROWS[40:], 40, form="fixed"), lake / "day=3/part-1.parquet")
    assert abtt.run(lake, dest, output_column="small", **job)["parts"]["written"] == 1
    found = DeltaTable(dest).to_pyarrow_table() if to_format == "delta" else read_lake(dest)
    found, expected = found.sort_by("id"), mapped(ROWS)
    expected = np.rint(127 * expected / np.abs(expected).max(axis=1, keepdims=True))
    assert found["embedding"].to_pylist() == ROWS.tolist()
    assert found["small"].to_pylist() == expected.tolist()
    field = found.schema.field("small")
    assert (field.type.value_type, field.metadata) == (pa.int8(), {b"abtt.int8": b"11"})
    back = abtt.open(dest, word_column="id", vector_column="small")
    assert sorted(np.asarray(back.vectors).tolist()) == sorted(expected.tolist())
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(lake, dest, output_column="other", **job)
