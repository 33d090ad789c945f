"""--lengths sif against its definition, and what a saved transform does with other rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import pearsonr

import abtt
from abtt.maths.lengths import harmonic_number
from support.cli import cli, result_of
from support.tables import read, word2vec_binary

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
COUNTS = np.random.default_rng(0).integers(0, 9, 500) ** 3


def sif(probability):
    return (0.001 / (0.001 + probability))[:, None]


def by_rank(rows):
    shares = 1 / np.arange(1, rows + 1)
    return sif(shares / shares.sum())


BY_COUNTS = sif(COUNTS / (COUNTS.sum() + 700))


@pytest.fixture
def counts(table, tmp_path):
    """It lacks some of the table's words, and has one of its own."""
    lines = [b"%s\t%d" % pair for pair in zip(table[0], COUNTS, strict=True) if pair[1]]
    (tmp_path / "counts").write_bytes(b"\n".join([b"word\tcount", b"other\t700", *lines[::-1]]))
    return tmp_path / "counts"


def plain(table, **options):
    return abtt.fit(abtt.Embeddings(*table), **options).apply(table[1])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=3e-4)


@pytest.mark.parametrize("n", [1, 10_000, 10_001, 342_918])
def test_the_harmonic_number(n):
    assert harmonic_number(n) == pytest.approx(np.sum(1 / np.arange(1, n + 1)), rel=1e-14)


@pytest.mark.parametrize(
    "options", [{"method": "cap"}, {"method": "zipf-whiten"}, {"normalize": True}], ids=str
)
def test_by_rank(source, table, tmp_path, options):
    record = abtt.run(source, tmp_path / "out.zarr", lengths="sif", chunk_rows=16, **options)
    assert record["lengths"] == "rank"
    assert_close(read(tmp_path / "out.zarr")[1], plain(table, **options) * by_rank(500))


def test_a_limit_ends_the_table_and_a_dropped_row_has_no_rank(source, table, tmp_path):
    words, vectors = table[0], table[1].copy()
    vectors[3] = np.nan
    source.write_bytes(word2vec_binary(words, vectors))
    abtt.run(source, tmp_path / "out.npy", lengths="sif", limit=200, skip_bad_rows=True)
    kept = words[:3] + words[4:201], np.delete(vectors[:201], 3, axis=0)
    assert_close(np.load(tmp_path / "out.npy"), plain(kept) * by_rank(200))


def test_a_null_vector_keeps_its_rank(table, tmp_path):
    rows = pa.array([None, *table[1].tolist()], pa.list_(pa.float32()))
    words = [f"w{n}" for n in range(501)]
    pq.write_table(pa.table({"word": words, "vector": rows}), tmp_path / "in.parquet")
    abtt.run(tmp_path / "in.parquet", tmp_path / "out.parquet", lengths="sif", keep_columns=True)
    null, *found = pq.read_table(tmp_path / "out.parquet")["vector"].to_pylist()
    assert null is None
    assert_close(found, plain(table) * by_rank(501)[1:])


@pytest.mark.parametrize(
    ("options", "fit"),
    [
        ({}, {}),
        ({"weights": "rank"}, {"weights": "rank"}),
        ({"weights": "counts"}, {"counts": "counts"}),
        ({"method": "zipf-whiten"}, {"method": "zipf-whiten", "counts": "counts"}),
    ],
    ids=str,
)
def test_what_the_counts_serve(source, table, counts, tmp_path, monkeypatch, options, fit):
    monkeypatch.chdir(tmp_path)
    abtt.run(source, "out.npy", lengths="sif", counts=counts, chunk_rows=64, **options)
    assert_close(np.load("out.npy"), plain(table, **fit) * BY_COUNTS)


def test_saved_counts_go_by_word(source, table, counts, tmp_path):
    abtt.fit(source, lengths="sif", counts=counts).save(tmp_path / "t.npz")
    other = table[0][::-2], table[1][::-2]
    source.write_bytes(word2vec_binary(*other))
    expected = (plain(table) * BY_COUNTS)[::-2]
    said = cli("apply", "t.npz", source, "out.npy", cwd=tmp_path).stderr
    assert f"cover {np.count_nonzero(COUNTS[::-2])} of 250 words" in said
    assert_close(np.load(tmp_path / "out.npy"), expected)
    transform = abtt.Transform.load(tmp_path / "t.npz")
    for embeddings in (abtt.open(source), abtt.Embeddings(*other)):
        assert_close(transform.apply(embeddings).vectors, expected)
    np.save(tmp_path / "bare.npy", table[1])
    record = abtt.run(tmp_path / "bare.npy", tmp_path / "b.npy", transform=tmp_path / "t.npz")
    assert any("cover 0 of 500 words" in warning for warning in record["warnings"])


def test_an_update_with_saved_counts(table, counts, tmp_path):
    words = [f"w{n}" for n in range(500)]
    counts.write_text("".join(f"w{n} {count}\n" for n, count in enumerate([*COUNTS, 700])))
    whole = pa.table({"word": words, "vector": table[1].tolist()})
    abtt.fit(abtt.Embeddings(words, table[1]), lengths="sif", counts=counts).save(
        tmp_path / "t.npz"
    )
    options = {"transform": tmp_path / "t.npz", "keep_columns": True, "word_column": "word"}
    (tmp_path / "in").mkdir()
    for name, rows in (("b", whole[200:]), ("a", whole[:200])):
        pq.write_table(rows, tmp_path / f"in/{name}.parquet")
        record = abtt.run(tmp_path / "in", f"{tmp_path}/out/", incremental=True, **options)
    assert record["parts"]["kept"] == 1
    assert_close(pq.read_table(tmp_path / "out")["vector"].to_pylist(), plain(table) * BY_COUNTS)


def test_saved_ranks_fit_their_table_and_its_parts_only(table, tmp_path):
    words, vectors = table
    parts = [abtt.Embeddings(words[rows], vectors[rows]) for rows in (slice(90), slice(90, 500))]
    abtt.fit(parts, lengths="sif").save(tmp_path / "t.npz")
    transform, expected = abtt.Transform.load(tmp_path / "t.npz"), plain(table) * by_rank(500)
    assert_close(transform.apply(abtt.Embeddings(*table)).vectors, expected)
    abtt.save(parts[1], tmp_path / "b.bin")
    abtt.run(tmp_path / "b.bin", tmp_path / "b.npy", transform=tmp_path / "t.npz", chunk_rows=7)
    assert_close(np.load(tmp_path / "b.npy"), expected[90:])

    swapped = abtt.Embeddings([words[1], words[0], *words[2:]], vectors)
    with pytest.raises(abtt.InputError, match="go by rank"):
        transform.apply(swapped)
    with pytest.raises(abtt.InputError, match="go by rank"):
        abtt.run(tmp_path / "b.bin", tmp_path / "no.npy", transform=tmp_path / "t.npz", limit=90)
    with pytest.raises(abtt.InputError, match="several of its parts"):
        abtt.fit([parts[0], parts[0]], lengths="sif").apply(parts[0])
    with pytest.raises(abtt.UsageError, match="without_lengths"):
        transform.apply(vectors)
    assert_close(transform.without_lengths().apply(vectors), plain(table))


def test_refusals(source, table, tmp_path):
    with pytest.raises(abtt.UsageError, match="need words"):
        abtt.fit(table[1], 1, lengths="sif")
    with pytest.raises(abtt.UsageError, match="counts=FILE"):
        abtt.fit(source, weights="counts")
    (tmp_path / "counts").write_text("other 5\n")
    with pytest.raises(abtt.InputError, match="none of the table's words"):
        abtt.fit(source, lengths="sif", counts=tmp_path / "counts")
    abtt.save(abtt.Embeddings(*table), tmp_path / "parts/part-0.parquet")
    abtt.fit(source, lengths="sif").save(tmp_path / "t.npz")
    for options in ({"lengths": "sif"}, {"transform": tmp_path / "t.npz"}):
        with pytest.raises(abtt.UsageError, match="others' ranks"):
            abtt.run(tmp_path / "parts", f"{tmp_path}/out/", incremental=True, **options)


def test_the_id_tells_of_lengths(source, counts, tmp_path):
    ids = set()
    for n, options in enumerate([{}, {"lengths": "sif"}, {"lengths": "sif", "counts": counts}]):
        ids.add(abtt.run(source, tmp_path / f"{n}.zarr", **options)["transform"]["id"])
    assert len(ids) == 3


@pytest.mark.parametrize(
    ("name", "lengths"), [("rank", by_rank(4)), ("counts", sif(np.array([0.6, 0.3, 0, 0.1])))]
)
def test_format_2_stays_readable(name, lengths):
    vectors = np.arange(12.0).reshape(4, 3)
    table = abtt.Embeddings(["the", "of", "naïve", "king"], vectors)
    found = abtt.Transform.load(FIXTURES / f"{name}.npz").apply(table).vectors
    np.testing.assert_allclose(found, (vectors - vectors.mean(axis=0)) * lengths)


def test_a_job_file_on_a_cluster(source, table, tmp_path):
    job = 'source = "source.bin"\ndest = "out.npy"\nlengths = "sif"\nworkers = 1\nchunk_rows = 64\n'
    (tmp_path / "job.toml").write_text(job)
    assert (
        result_of("run", "--config", tmp_path / "job.toml", env={})["plan"]["scheduler"]
        == "cluster"
    )
    assert_close(np.load(tmp_path / "out.npy"), plain(table) * by_rank(500))


def test_inspect_sees_the_lengths(source, table, counts):
    after = abtt.inspect(source, lengths="sif", counts=counts, chunk_rows=64)["after"]
    expected = plain(table) * BY_COUNTS
    assert after["average_norm"] == pytest.approx(np.linalg.norm(expected, axis=1).mean(), 1e-4)
    assert after["mean_norm"] == pytest.approx(np.linalg.norm(expected.mean(axis=0)), 1e-3)


@pytest.mark.parametrize("has_counts", [False, True])
def test_evaluate_and_tune_see_the_lengths(table, tmp_path, has_counts):
    words, path = [f"w{n}" for n in range(500)], tmp_path / "t.bin"
    abtt.save(abtt.Embeddings(words, table[1]), path)
    (tmp_path / "counts").write_text("".join(f"w{n} {c}\n" for n, c in enumerate([*COUNTS, 700])))
    given = {"counts": tmp_path / "counts"} if has_counts else {}
    sentences = np.random.default_rng(0).integers(0, 80, (200, 2, 4))

    def cosines(vectors):
        a, b = vectors[sentences].sum(axis=2).swapaxes(0, 1)
        return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)

    gold = cosines(plain(table) * (BY_COUNTS if has_counts else by_rank(500)))
    texts = [[" ".join(words[n] for n in side) for side in pair] for pair in sentences]
    lines = (f"{a}\t{b}\t{score}\n" for (a, b), score in zip(texts, gold, strict=True))
    (tmp_path / "sts.tsv").write_text("".join(lines))
    files = {"sts": tmp_path / "sts.tsv"}

    [row] = abtt.evaluate(path, files=files, lengths="sif", chunk_rows=16, **given)["summary"]
    before = 100 * pearsonr(cosines(table[1]), gold)[0]
    assert (row["before"], row["after"]) == pytest.approx((before, 100), abs=1e-3)

    result = abtt.tune(path, files=files, output=tmp_path / "best", **given)
    assert result["choice"]["lengths"] == "sif"
    costs = {entry["task"]: entry["known_cost"] for entry in result["unscored"]}
    assert "sts" not in costs
    assert "sub-word" in costs["analogy"]
    cli("run", "--config", tmp_path / "best.toml")
    saved = abtt.Transform.load(tmp_path / "best.npz").apply(abtt.open(path))
    assert_close(read(tmp_path / "best.zarr")[1], saved.vectors)
