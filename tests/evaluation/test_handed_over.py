"""What an analysis tells the user to run names its method, and gives what was scored."""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.planted import unit

SEARCH = ("--queries", "q.parquet", "--qrels", "qrels")


@pytest.fixture
def search(planted, tmp_path, monkeypatch):
    """Unit rows whose loud directions hide which query belongs to which document."""
    monkeypatch.chdir(tmp_path)
    queries = planted[1][:80].copy()
    queries[:, :2] = planted[1][80:160, :2]
    for name, rows in (("d", unit(planted[1])), ("q", unit(queries))):
        pq.write_table(pa.table({"id": range(len(rows)), "v": list(rows)}), f"{name}.parquet")
    (tmp_path / "qrels").write_text("".join(f"{n} 0 {n} 1\n" for n in range(80)))
    return unit(planted[1]), unit(queries)


def run(command):
    return result_of(*shlex.split(command)[1:])


def column(path):
    return np.array(pq.read_table(path).columns[-1].to_pylist())


def test_a_method_for_documents(search):
    docs, queries = search
    tuned = result_of("tune", "d.parquet", *SEARCH)
    assert not any(candidate["is_default"] for candidate in tuned["candidates"])
    assert run(tuned["command"])["method"] == tuned["choice"]["method"]
    written, transform = column("tuned.parquet"), abtt.Transform.load("tuned.npz")
    for same in (transform, abtt.fit(docs, **tuned["choice"])):
        np.testing.assert_allclose(same.apply(docs), written, atol=1e-5)

    products = transform.apply(queries) @ written.T  # as an index of dot products ranks them
    ranks = (products > products.diagonal()[:, None]).sum(axis=1)
    [scored] = result_of("evaluate", "d.parquet", *SEARCH, "--transform", "tuned.npz")["summary"]
    assert scored["after"] == pytest.approx(100 * np.mean((ranks < 10) / np.log2(2 + ranks)))


@pytest.mark.parametrize("flags", ["--dtype bit", "--dtype int8", "--dim 8"])
def test_with_no_method_it_scores_what_run_writes(search, flags):
    scored = result_of("evaluate", "d.parquet", *flags.split())
    record = result_of("run", "d.parquet", "o.parquet", *flags.split(), "--save-transform", "t.npz")
    assert scored["settings"]["method"] == record["method"]
    assert result_of("evaluate", "d.parquet", "--transform", "t.npz")["scores"] == scored["scores"]


def test_a_transform_is_not_scored_on_its_own_result(search):
    cli("run", "d.parquet", "o.parquet", "-D", 2, "--save-transform", "t.npz")
    said = cli("evaluate", "o.parquet", "--transform", "t.npz", code=65).stderr
    assert "already the result" in said


def test_the_commands_of_a_report(search):
    flags = ("--no-normalize", "--no-keep-zero-rows")
    result = result_of("report", "d.parquet", "r.html", *SEARCH, *flags)
    assert {"--method", *flags} <= set(shlex.split(result["command"]))
    choice, record = result["recommendation"]["choice"], run(result["next_step"]["command"])
    expected = abtt.fit(search[0], **choice).apply(search[0])
    np.testing.assert_allclose(column(record["dest"]), expected, atol=1e-5)


def test_tune_leaves_out_what_run_would_refuse(tmp_path):
    rng = np.random.default_rng(0)
    words = [f"{first}{second}" for first in "abcdefghij" for second in "aeiouy"]
    abtt.save(abtt.Embeddings(words, rng.normal(size=(60, 40))), tmp_path / "sorted.zarr")
    lines = (f"{' '.join(rng.choice(words, 3))}\t{word}\t{rng.random()}\n" for word in words * 2)
    (tmp_path / "own").write_text("".join(lines))
    tuned = result_of("tune", "sorted.zarr", "--sts-file", "own", cwd=tmp_path)
    assert len(tuned["candidates"]) > 3
    for candidate in tuned["candidates"]:
        assert not candidate["settings"].keys() & {"weights", "lengths"}
        abtt.fit(tmp_path / "sorted.zarr", **candidate["settings"])
