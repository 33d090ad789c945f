"""Tables in memory give what the same tables give from a file."""

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import abtt
from abtt.sklearn import AllButTheTop
from support.needs import gensim_models
from support.systems import WINE, not_under_wine
from support.tables import all_but_the_top

RANDOM = np.random.default_rng(0)
ROWS = (RANDOM.normal(size=(300, 16)) * np.linspace(3, 1, 16) + 2).astype(np.float32)
IDS = np.arange(1000, 1300)
DOCS = pa.table({"id": IDS, "text": [f"text {n}" for n in IDS], "embedding": list(ROWS)})
NOISY = ROWS[:80] + RANDOM.normal(size=(80, 16)).astype(np.float32) * 2
QUERIES = pa.table({"id": np.arange(80), "embedding": list(NOISY)})
QRELS = pa.table({"query_id": np.arange(80), "doc_id": IDS[:80], "grade": [1] * 80})


def lazily(table):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table.to_pandas(), npartitions=3)


def as_polars(table):
    import polars

    return polars.from_arrow(table)


KINDS = {
    "arrow": lambda table: table,
    "pandas": pa.Table.to_pandas,
    "polars": as_polars,
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "stream": lambda table: table.to_reader(70),
    "dask": lazily,
}
kinds = pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, id=name, marks=not_under_wine if name == "polars" else ())
        for name, kind in KINDS.items()
    ],
)


def with_vectors(vectors):
    return DOCS.set_column(2, "embedding", pa.array(vectors, pa.list_(pa.float32())))


@pytest.fixture(scope="module")
def transform():
    return abtt.fit(ROWS, 2)


@pytest.fixture(scope="module")
def scores_from_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, table in {"docs": DOCS, "queries": QUERIES, "qrels": QRELS}.items():
        pq.write_table(table, folder / name)
    given = {"queries": folder / "queries", "qrels": folder / "qrels", "word_column": "id"}
    return abtt.evaluate(folder / "docs", components=2, **given)["scores"]


@kinds
def test_open_fit_and_run(kind, tmp_path):
    emb, expected = abtt.open(kind(DOCS), word_column="id"), all_but_the_top(ROWS, 2)
    assert emb.words.to_pylist() == list(map(str, IDS))
    assert_array_equal(emb, ROWS)
    assert_allclose(abtt.fit(kind(DOCS), 2).apply(ROWS), expected, atol=1e-4)
    abtt.run(kind(DOCS), tmp_path / "a.parquet", 2, keep_columns=True, chunk_rows=64)
    written = pq.read_table(tmp_path / "a.parquet").to_pydict()
    assert (written["id"], written["text"]) == (IDS.tolist(), DOCS["text"].to_pylist())
    assert_allclose(written["embedding"], expected, atol=1e-4)


@kinds
def test_scores_are_those_from_files(kind, scores_from_files):
    given = {"queries": kind(QUERIES), "qrels": kind(QRELS), "word_column": "id"}
    assert abtt.evaluate(kind(DOCS), components=2, **given)["scores"] == scores_from_files


def test_arrays_a_dictionary_and_a_transform_are_scored(transform, scores_from_files):
    qrels = {row: {row: 1} for row in range(80)}
    result = abtt.evaluate(ROWS, queries=NOISY, qrels=qrels, transform=transform)
    assert result["scores"] == scores_from_files
    for wrong, cause in (
        ([], "type list"),
        ({0: [1]}, "no grades"),
        ({0: {1: 0.5}}, "qrels, row 1"),
    ):
        with pytest.raises(abtt.AbttError, match=cause):
            abtt.evaluate(ROWS, queries=NOISY, qrels=wrong)


@kinds
def test_apply_keeps_the_kind_the_columns_and_the_nulls(kind, transform):
    given = kind(with_vectors([None] * 110 + list(ROWS[110:])))  # a whole partition is null
    result = transform.apply(given)
    assert type(result) is (pa.Table if kind in (KINDS["duckdb"], KINDS["stream"]) else type(given))
    result = result.compute() if kind is lazily else result
    found = pa.table(result).to_pydict()
    assert (found["id"], found["text"]) == (IDS.tolist(), DOCS["text"].to_pylist())
    assert found["embedding"][:110] == [None] * 110
    assert_allclose(found["embedding"][110:], all_but_the_top(ROWS, 2)[110:], atol=1e-4)


def test_apply_keeps_a_pandas_index_and_types_and_leaves_the_given_frame():
    frame = pd.DataFrame(ROWS, np.arange(300) % 7).add_prefix("dim_")
    frame = frame.assign(id=IDS, kind=pd.Categorical(["a", "b"] * 150))
    before, reducer = frame.copy(), abtt.fit(frame, method="pca", dim=2)
    expected = frame[["dim_0", "dim_1", "id", "kind"]].copy()
    expected[["dim_0", "dim_1"]] = reducer.apply(ROWS)
    pd.testing.assert_frame_equal(reducer.apply(frame), expected, atol=1e-5)
    pd.testing.assert_frame_equal(frame, before)
    if not WINE:
        import polars

        assert reducer.apply(polars.from_pandas(frame)).columns == list(expected)
    with pytest.raises(abtt.UsageError, match="a column for each dimension"):
        reducer.apply(frame, dtype="bit")


def test_a_dask_frame_is_not_computed_until_it_is_asked_for(transform):
    computed = []

    def part(number):
        computed.append(number)
        return DOCS[100 * number : 100 * number + 100].to_pandas()

    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(part, range(3), meta=DOCS[:0].to_pandas())
    result = transform.apply(frame)
    assert computed == [0]
    assert_allclose(np.stack(result["embedding"].compute()), transform.apply(ROWS), atol=1e-5)


@pytest.mark.exhaustive
def test_a_dask_frame_on_a_cluster(cluster, transform, tmp_path):
    with Client(cluster.address):
        frame = lazily(DOCS).persist()
        record = abtt.run(frame, tmp_path / "a.npy", 2, chunk_rows=64)
        applied = np.stack(transform.apply(frame)["embedding"].compute())
    assert record["plan"]["scheduler"] == "cluster"
    for rows in (np.load(tmp_path / "a.npy"), applied):
        assert_allclose(rows, all_but_the_top(ROWS, 2), atol=1e-4)


def test_a_column_of_vectors_is_an_array():
    column = DOCS.to_pandas()["embedding"]
    assert_allclose(abtt.fit(column, 2).apply(column), all_but_the_top(ROWS, 2), atol=1e-4)
    with pytest.raises(abtt.UsageError, match="type object"):
        abtt.fit(pd.Series([[1.0], [1.0, 2.0]]))


def test_a_named_range_index_gives_the_ids():
    frame = pd.DataFrame({"embedding": list(ROWS)}, pd.RangeIndex(1000, 1300, name="id"))
    assert_array_equal(abtt.open(frame)[1007], ROWS[7])


def test_bad_rows_are_named(transform):
    for bad, cause in (([1.0], "ragged row"), ([np.nan] * 16, "NaN")):
        table = with_vectors([*ROWS[:250], bad, *ROWS[251:]])
        for call in (lambda rows: abtt.fit(rows, 1), transform.apply):
            with pytest.raises(abtt.InputError, match=f"the table, row 251: .*{cause}"):
                call(table)
    with pytest.raises(abtt.InputError, match="column mixed"):
        abtt.open(DOCS.to_pandas().assign(mixed=[1, "a"] * 150))
    with pytest.raises(abtt.InputError, match="no rows"):
        abtt.fit(DOCS[:0])


def test_what_is_in_memory_is_never_taken_for_a_finished_job(transform, tmp_path):
    transform.save(saved := tmp_path / "t.npz")
    record = abtt.run(DOCS, dest := tmp_path / "a.npy", transform=saved)
    assert record["sources"][0]["fingerprint"] is None
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(with_vectors(list(-ROWS)), dest, transform=saved)
    with pytest.raises(abtt.UsageError, match="in memory"):
        abtt.run(DOCS, f"{tmp_path}/lake/", incremental=True)

    abtt.convert(ROWS, source := tmp_path / "raw.zarr")
    calls = [abtt.run(source, tmp_path / "b.npy", transform=transform) for _ in range(2)]
    assert [record["status"] for record in calls] == ["done", "already-done"]
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(source, tmp_path / "b.npy", transform=abtt.fit(ROWS, 3))


def test_the_choice_of_tune_is_applied_with_its_dtype(tmp_path):
    choice = abtt.tune(DOCS, queries=QUERIES, bytes=2, dtype="bit", output=tmp_path / "t")["choice"]
    transform = abtt.fit(DOCS, **choice)
    expected = np.packbits(transform.apply(ROWS, dtype="float32") > 0, axis=1)
    assert_array_equal(transform.apply(ROWS), expected)
    assert_array_equal(abtt.Transform.load(tmp_path / "t.npz").apply(ROWS, dtype="bit"), expected)
    assert_array_equal(transform.apply(dask.array.from_array(ROWS, 100)).compute(), expected)
    abtt.run(DOCS, tmp_path / "a.parquet", transform=transform, keep_columns=True)
    for table in (transform.apply(DOCS), pq.read_table(tmp_path / "a.parquet")):
        assert table["embedding"].to_pylist() == expected.tolist()
    with pytest.raises(abtt.UsageError, match="do not hold bit"):
        transform.apply(abtt.Embeddings(IDS, ROWS))


def test_integer_ids():
    emb = abtt.Embeddings(IDS, ROWS)
    assert_array_equal(emb[[1002, "1001"]], ROWS[[2, 1]])
    assert (1002 in emb, 2 in emb, emb.get(2)) == (True, False, None)
    assert emb.most_similar(1002) == emb.most_similar("1002")
    assert abtt.neighbours(emb, [1002])["neighbours"][0]["word"] == "1002"
    with pytest.raises(abtt.UsageError, match="not a word"):
        abtt.Embeddings(["the", "1"], ROWS[:2])[1]


def test_numbered_columns_are_taken_by_number_as_in_the_frames_own_file(transform, tmp_path):
    frame = pd.DataFrame(ROWS).add_prefix("dim_").sort_index(axis=1)
    frame.to_parquet(tmp_path / "a.parquet")
    expected = pd.DataFrame(all_but_the_top(ROWS, 2)).add_prefix("dim_")[frame.columns]
    for fitted in (transform, abtt.fit(frame, 2), abtt.fit(tmp_path / "a.parquet", 2)):
        assert_allclose(fitted.mean, ROWS.mean(0), atol=1e-5)
        pd.testing.assert_frame_equal(fitted.apply(frame), expected, atol=1e-4, check_dtype=False)


@kinds
@pytest.mark.parametrize("added", [None, "small"])
def test_apply_to_an_empty_frame(kind, added, transform):
    result = transform.apply(kind(DOCS[:0]), output_column=added)
    result = pa.table(result.compute() if kind is lazily else result)
    assert (len(result), result.column_names) == (0, [*DOCS.column_names, *filter(None, [added])])


def test_an_empty_frame_gets_the_columns_and_types_of_a_full_one():
    reducer = abtt.fit(ROWS, method="pca", dim=2)
    matrix = pd.DataFrame(ROWS).add_prefix("dim_")
    for frame in (matrix, matrix.assign(id=IDS, name="a")):
        pd.testing.assert_frame_equal(reducer.apply(frame[:0]), reducer.apply(frame)[:0])
    assert reducer.apply(DOCS[:0], dtype="int8").schema == reducer.apply(DOCS, dtype="int8").schema
    assert reducer.apply(pd.DataFrame({"id": [], "embedding": []})).shape == (0, 2)


def test_columns_that_are_not_used_may_hold_anything():
    odd = [1, "a", {"b": 2}, object(), 2**70, [1.5]] * 50
    frame = DOCS.to_pandas().assign(odd=odd).set_axis([1, "b"] * 150)
    result = abtt.fit(frame, 2).apply(frame)
    assert (result["odd"].tolist(), list(result.index)) == (odd, list(frame.index))
    assert_allclose(np.stack(result["embedding"]), all_but_the_top(ROWS, 2), atol=1e-4)
    with pytest.raises(abtt.InputError, match="may hold its vectors in 'embedding'"):
        abtt.fit(frame.assign(embedding=odd, a=1.0, b=2.0), 1)


@kinds
def test_apply_adds_an_output_column(kind, transform):
    result = transform.apply(kind(DOCS), output_column="clean")
    found = pa.table(result.compute() if kind is lazily else result).to_pydict()
    assert_array_equal(found["embedding"], ROWS)
    assert_allclose(found["clean"], all_but_the_top(ROWS, 2), atol=1e-4)
    with pytest.raises(abtt.UsageError, match="already has a column 'text'"):
        transform.apply(kind(DOCS), output_column="text")


def test_an_output_column_holds_what_numbered_columns_cannot(transform):
    frame = pd.DataFrame(ROWS).add_prefix("dim_")
    result = transform.apply(frame, dtype="bit", output_column="bits")
    assert_array_equal(np.stack(result.pop("bits")), transform.apply(ROWS, dtype="bit"))
    pd.testing.assert_frame_equal(result, frame)
    with pytest.raises(abtt.UsageError, match="no columns"):
        transform.apply(ROWS, output_column="clean")


def test_keyed_vectors(tmp_path):
    given = gensim_models().KeyedVectors(16)
    given.add_vectors(words := [f"é{n}" for n in IDS], ROWS)
    abtt.run(given, tmp_path / "a.bin", 2)
    for result in (abtt.open(tmp_path / "a.bin"), abtt.fit(given, 2).apply(given)):
        assert result.words.to_pylist() == words
        assert_allclose(result, all_but_the_top(ROWS, 2), atol=1e-4)


def test_run_takes_a_job_file(tmp_path):
    np.save(tmp_path / "in.npy", ROWS)
    (job := tmp_path / "job.toml").write_text('source = "in.npy"\ndest = "a.npy"\ncomponents = 2')
    abtt.run(config=job)
    assert_allclose(np.load(tmp_path / "a.npy"), all_but_the_top(ROWS, 2), atol=1e-4)
    abtt.run(ROWS[:99], tmp_path / "b.npy", 3, config=job)
    assert_allclose(np.load(tmp_path / "b.npy"), all_but_the_top(ROWS[:99], 3), atol=1e-4)
    with pytest.raises(abtt.UsageError, match="no dest"):
        abtt.run(ROWS)


@pytest.mark.parametrize(
    "kind", [np.asarray, lambda rows: pd.DataFrame({"id": IDS, "embedding": list(rows)})]
)
def test_float64_is_rounded_only_on_request(kind, tmp_path):
    doubles = ROWS.astype(np.float64) / 3
    with pytest.raises(abtt.InputError, match="float32 would round"):
        abtt.save(kind(doubles), tmp_path / "a.npy")
    abtt.save(kind(doubles), tmp_path / "a.npy", dtype="float32")
    assert_array_equal(np.load(tmp_path / "a.npy"), doubles.astype(np.float32))


@pytest.mark.parametrize("method", ["abtt", "pca"])
def test_the_transformer_reads_numbered_columns_as_their_file_is_read(method):
    rows = np.random.default_rng(0).normal(size=(200, 12)) * np.arange(1, 13) + np.arange(12)
    frame = pd.DataFrame(rows).add_prefix("dim_").sort_index(axis=1)
    fitted = AllButTheTop(method=method).fit(frame)
    np.testing.assert_allclose(fitted.mean_, frame.mean())
    np.testing.assert_allclose(fitted.transform(frame), fitted.transform_.apply(frame))
    expected = abtt.fit(rows, method=method).apply(rows)
    np.testing.assert_allclose(fitted.transform_.apply(rows), expected, atol=1e-9)
