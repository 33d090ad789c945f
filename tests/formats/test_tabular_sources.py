"""Tables as other programs save them: each gives the plain table's rows, or a refusal."""

import base64
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import abtt
from abtt.formats.detect import table_batches
from abtt.jobs.run import Job
from abtt.options import Options
from abtt.storage.location import Location
from support.systems import not_under_wine
from support.tables import assert_reads_as

ROWS = 30
WORDS = [f"w{n}" for n in range(ROWS)]
MATRIX = np.random.default_rng(0).normal(size=(ROWS, 6)).round(3).astype(np.float32)
LISTS = [[float(str(value)) for value in row] for row in MATRIX]
TABLE = [word.encode() for word in WORDS], MATRIX
FRAME = pd.DataFrame({"word": WORDS, "day": "2020-01-02", "embedding": LISTS})
WIDE = pd.DataFrame(MATRIX).assign(word=WORDS)


def convert(source, dest, **options):
    Job("convert", [Location.parse(source)], dest, Options().but(**options)).run()


def dumped(vector):
    return json.dumps(vector, separators=(",", ":"))


def write_stream(frame, path):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 7)


WRITERS = {
    "arrow": write_stream,
    "feather": lambda frame, path: feather.write_feather(
        frame.reset_index(drop=True), str(path), chunksize=7
    ),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_and_a_folder_keep_their_columns(tmp_path, suffix):
    WRITERS[suffix](FRAME, file := tmp_path / f"table.{suffix}")
    assert_reads_as(file, TABLE)
    for number, rows in {0: FRAME[:0], 2: FRAME[:11], 10: FRAME[11:]}.items():
        (folder := tmp_path / f"parts/n={number}").mkdir(parents=True)
        WRITERS[suffix](rows, folder / f"part-0.{suffix}")
    assert_reads_as(tmp_path / "parts", TABLE)
    convert(tmp_path / "parts", f"{tmp_path}/out/", keep_columns=True)
    result = pq.read_table(tmp_path / "out").to_pydict()
    np.testing.assert_allclose(result.pop("embedding"), MATRIX, 1e-6)
    assert result == {"word": WORDS, "day": ["2020-01-02"] * ROWS, "n": [2] * 11 + [10] * 19}


@pytest.mark.parametrize(("suffix", "place"), [("arrow", "row 3"), ("csv", "line 4")])
def test_a_fault_is_placed_in_its_part(tmp_path, suffix, place):
    WRITERS[suffix](FRAME[:9], tmp_path / f"a.{suffix}")
    WRITERS[suffix](FRAME[:3].assign(embedding=[*LISTS[:2], [1.5, 2]]), tmp_path / f"b.{suffix}")
    with pytest.raises(abtt.InputError, match=f"b.{suffix}, {place}: ragged"):
        abtt.open(tmp_path)


def test_csv_parts_with_another_header_are_refused(tmp_path):
    WIDE.to_csv(tmp_path / "0.part", index=False)
    WIDE[[1, 0, 2, 3, 4, 5, "word"]].to_csv(tmp_path / "1.part", index=False)
    with pytest.raises(abtt.InputError, match="another header"):
        abtt.open(tmp_path, skip_bad_rows=True)


def test_csv_parts_with_one_header_in_all(tmp_path):
    WIDE[:9].to_csv(tmp_path / "0.csv")
    WIDE[9:].to_csv(tmp_path / "1.csv", header=False)
    assert_reads_as(tmp_path, TABLE)


@pytest.mark.parametrize("name", ["{}.part", "data_{}.json"], ids=["Dask", "DuckDB"])
def test_json_parts_under_their_writers_names(tmp_path, name):
    for number, rows in enumerate([FRAME[:11], FRAME[11:]]):
        WRITERS["jsonl"](rows, tmp_path / name.format(number))
    assert_reads_as(tmp_path, TABLE)


def test_several_splits_get_a_warning(tmp_path, caplog):
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["test", "train"]}')
    for count, (split, rows) in enumerate({"test": FRAME[:11], "train": FRAME[11:]}.items()):
        (tmp_path / split).mkdir()
        write_stream(rows, tmp_path / split / "data-00000-of-00001.arrow")
        abtt.open(tmp_path)
        assert caplog.text.count("all the splits") == count


@pytest.mark.parametrize("suffix", ["arrow", "feather", "jsonl"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    WRITERS[suffix](FRAME, file := tmp_path / "table")
    assert sum(map(len, table_batches(Location.parse(file)))) == ROWS
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(abtt.InputError, match=r"truncated|row 30"):
        abtt.open(file)


@not_under_wine
@pytest.mark.parametrize("fixed", [False, True], ids=["any", "enum"])
def test_the_categories_of_polars(tmp_path, fixed):
    import polars

    kind = polars.Enum(WORDS) if fixed else polars.Categorical
    frame = polars.DataFrame({"id": WORDS, "tags": [[w] for w in WORDS], "embedding": MATRIX})
    frame.cast({"id": kind, "tags": polars.List(kind)}).write_ipc(file := tmp_path / "a.arrow")
    assert_reads_as(file, TABLE)
    convert(file, tmp_path / "b.parquet", keep_columns=True)
    assert pq.read_table(tmp_path / "b.parquet").to_pylist() == frame.to_dicts()


def test_json_keeps_64_bit_ids(tmp_path):
    ids = [2**64 - 1 - n for n in range(ROWS)]
    text = "".join(dumped({"id": i, "v": row}) + "\n" for i, row in zip(ids, LISTS, strict=True))
    (tmp_path / "t").write_bytes(gzip.compress(text.encode()))
    assert_reads_as(tmp_path / "t", ([b"%d" % i for i in ids], MATRIX))


BITS = ["".join(str(int(value > 0)) for value in row) * 2 for row in MATRIX]
UNREAD = {
    "bytes": [row.tobytes() for row in MATRIX],
    "base64": [base64.b64encode(row.tobytes()).decode() for row in MATRIX],
    "bits": BITS,
    "sparse": [f"{{1:{row[0]},4:{row[1]}}}/9" for row in LISTS],
    "sparse vectors": [json.dumps({"cat": row[0], "dog": row[1]}) for row in LISTS],
}


@pytest.mark.parametrize("save", ["to_parquet", "to_csv"])
@pytest.mark.parametrize("beside", [(), ("lo", "hi"), ("offset1", "offset2")])
@pytest.mark.parametrize("form", UNREAD)
def test_a_vector_that_cannot_be_read_is_named(tmp_path, form, beside, save):
    frame = pd.DataFrame({"word": WORDS, "m": UNREAD[form]} | dict.fromkeys(beside, range(ROWS)))
    getattr(frame, save)(tmp_path / "t")
    with pytest.raises(abtt.InputError, match=f"'m'.*{form}") as refusal:
        abtt.open(tmp_path / "t")
    assert "'m'" not in refusal.value.remedy


@pytest.mark.parametrize("save", ["to_parquet", "to_csv"])
@pytest.mark.parametrize("form", ["bits", "sparse"])
def test_another_vector_is_not_the_words(tmp_path, form, save):
    frame = pd.DataFrame({"id": range(5, 5 + ROWS), "m": UNREAD[form], "v": LISTS})
    getattr(frame, save)(tmp_path / "t")
    assert_reads_as(tmp_path / "t", ([b"%d" % n for n in frame["id"]], MATRIX))


def test_lettered_columns_are_dimensions(tmp_path):
    frame = pd.DataFrame(MATRIX, columns=list("abcdef")).assign(word=WORDS, page=3, level_0=1)
    frame.to_parquet(file := tmp_path / "t")
    assert_reads_as(file, TABLE)
    assert_reads_as(file, (TABLE[0], MATRIX[:, [2, 0]]), vector_column="c,a")


@pytest.mark.parametrize("save", ["to_parquet", "to_csv"])
def test_a_width_of_one_must_be_asked_for(tmp_path, save):
    getattr(pd.DataFrame({"word": WORDS, "x": MATRIX[:, 0]}), save)(tmp_path / "t")
    with pytest.raises(abtt.InputError, match="one number"):
        abtt.open(tmp_path / "t")
    assert_reads_as(tmp_path / "t", (TABLE[0], MATRIX[:, :1]), vector_column="x")


@pytest.mark.parametrize("save", ["to_parquet", "to_csv"])
@pytest.mark.parametrize("element", ["u1", "i1", "i2", "u4", "i8", None])
def test_packed_bits_get_a_warning(tmp_path, caplog, element, save):
    packed = np.random.default_rng(0).integers(256, size=(ROWS, 32), dtype=np.uint8)
    values = packed.view(element) if element else (MATRIX * 35).astype(np.int8)
    getattr(pd.DataFrame({"word": WORDS, "v": values.tolist()}), save)(tmp_path / "t")
    abtt.open(tmp_path / "t")
    assert ("packed bits" in caplog.text) == bool(element)


@pytest.mark.parametrize(
    "nested", [pa.list_(pa.list_(pa.float32())), pa.list_(pa.list_(pa.float32(), 6), 1)]
)
def test_batches_of_one_keep_their_form(tmp_path, nested):
    pq.write_table(pa.table({"v": pa.array([[row] for row in LISTS], nested)}), tmp_path / "t")
    convert(tmp_path / "t", tmp_path / "o.parquet", keep_columns=True, dtype="float16")
    result = pq.read_table(tmp_path / "o.parquet")["v"].to_pylist()
    np.testing.assert_array_equal(result, MATRIX.astype(np.float16)[:, None])


@pytest.mark.parametrize("nulls", [None, np.nan])
@pytest.mark.parametrize("order", ["01", "10"])
def test_a_part_with_only_nulls(tmp_path, order, nulls):
    FRAME[:3].assign(embedding=nulls).to_parquet(tmp_path / f"part-{order[0]}.parquet")
    FRAME.to_parquet(tmp_path / f"part-{order[1]}.parquet")
    assert_reads_as(tmp_path, TABLE, skip_bad_rows=True)
    convert(tmp_path, dest := tmp_path.with_name(f"{tmp_path.name}.parquet"), keep_columns=True)
    assert pq.read_table(dest)["embedding"].null_count == 3


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize(("separator", "null"), [("\t", r"\N"), (",", ""), (",", "NULL")])
def test_first_rows_with_no_vector_are_rows(tmp_path, separator, null, count):
    quote = '"' * (separator == ",")
    cells = [("first", null)] * count
    cells += [(w, quote + dumped(row) + quote) for w, row in zip(WORDS, LISTS, strict=True)]
    (file := tmp_path / "t").write_text("".join(separator.join(row) + "\n" for row in cells))
    with pytest.raises(abtt.InputError, match=r"line 1: .* is null"):
        abtt.open(file)
    assert_reads_as(file, TABLE, skip_bad_rows=True)


@pytest.mark.parametrize("header", ["", "v\n"])
@pytest.mark.parametrize("written", [dumped, str])
def test_a_blank_line_in_a_dump_of_one_column_is_a_null(tmp_path, header, written):
    vectors = [None, [1, 0.5], None, None, [2, 0.25], [3, 0.5], None]
    lines = (f'"{written(vector)}"\n' if vector else "\n" for vector in vectors)
    (file := tmp_path / "t").write_text(header + "".join(lines))
    convert(file, tmp_path / "o.parquet", keep_columns=True)
    assert pq.read_table(tmp_path / "o.parquet")[0].to_pylist() == vectors
    with pytest.raises(abtt.InputError, match=rf"line {1 + bool(header)}: .* is null"):
        abtt.open(file)


TEXTS = ["a, 2\nb", None, "", '"', '" x,\n\n1,2\r\n', "\\N\t\\", "[1,2]", "NULL", " é "]


@pytest.mark.parametrize("form", ["csv", "text"])
def test_a_pgvector_dump_keeps_its_text_and_nulls(tmp_path, form):
    def cell(text):
        if form == "text":
            escapes = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
            return r"\N" if text is None else text.translate(str.maketrans(escapes))
        is_plain = text and not set(text) & set(',"\r\n')
        return "" if text is None else text if is_plain else '"' + text.replace('"', '""') + '"'

    vectors = [None, *([n, 0.5] for n in range(len(TEXTS) - 1))]
    table = {"id": list(map(str, range(len(TEXTS)))), "a": TEXTS, "v": vectors, "b": TEXTS[::-1]}
    texts = table | {"v": [vector and dumped(vector) for vector in vectors]}
    rows = [list(table), *zip(*texts.values(), strict=True)]
    text = "".join(("," if form == "csv" else "\t").join(map(cell, row)) + "\n" for row in rows)
    (tmp_path / "t").write_bytes(text.encode())
    convert(tmp_path / "t", tmp_path / "o.parquet", keep_columns=True)
    assert pq.read_table(tmp_path / "o.parquet").to_pydict() == table


@pytest.mark.parametrize(
    "cell",
    [
        "x" * 1_200_000,
        "so it goes " * 36_000,
        pytest.param("a, b\n" * 240_000, marks=pytest.mark.exhaustive),
    ],
    ids=len,
)
@pytest.mark.parametrize("frame", [FRAME, WIDE], ids=["list", "wide"])
def test_long_cells(tmp_path, frame, cell):
    frame[:4].assign(text=cell).to_csv(tmp_path / "t", index=False)
    assert_reads_as(tmp_path / "t", (TABLE[0][:4], MATRIX[:4]))


@pytest.mark.parametrize("frame", [FRAME, WIDE, WIDE.set_axis([*"abcdef", "word"], axis=1)])
@pytest.mark.parametrize("form", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_typeset_minus_signs(tmp_path, frame, form):
    text = frame.to_csv(index=False, **form)
    (tmp_path / "t").write_bytes(text.replace("-", "\N{MINUS SIGN}").encode())
    assert_reads_as(tmp_path / "t", TABLE)
    (tmp_path / "t").write_bytes(text.replace("-", "\N{EN DASH}").encode())
    with pytest.raises(abtt.InputError, match="is not a number"):
        abtt.open(tmp_path / "t")
