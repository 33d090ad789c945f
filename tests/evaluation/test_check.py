"""`abtt check` names the rows that were planted, and no others."""

import io
import json
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.engine import findings
from support.cli import cli, result_of

DIM, ROWS = 64, 1200
PLANTED = {
    "other-model": range(1100, 1200),
    "not-finite": [3, 700],
    "null": [5, 900],
    "zero": [0, 640],
    "same-vector": range(20, 1000, 70),
    "odd-length": [11, 12],
}
MODELS = ("minilm-l6", "minilm-l12", "e5-small")


def model(seed, rows=ROWS):
    """Unit rows from a layer norm, which leaves them one empty direction."""
    rng = np.random.default_rng(seed)
    gain, mean = rng.uniform(0.7, 1.4, DIM), rng.normal(size=DIM)
    values = mean + rng.normal(size=(rows, DIM))
    values = (values - values.mean(axis=1, keepdims=True)) * gain
    return (values / np.linalg.norm(values, axis=1, keepdims=True)).astype(np.float32)


def strangers(rows):
    """Their values sum to about 3, so that none lies in the empty direction by chance."""
    values = np.random.default_rng(9).normal(0.5, 1, (rows, DIM))
    return (values / np.linalg.norm(values, axis=1, keepdims=True)).astype(np.float32)


def planted():
    rows = model(0)
    rows[PLANTED["other-model"]] = strangers(100)
    rows[PLANTED["not-finite"], 7] = np.nan, np.inf
    rows[PLANTED["zero"]] = 0
    rows[PLANTED["same-vector"]] = rows[20]
    rows[PLANTED["odd-length"]] *= np.array([[5], [0.2]], np.float32)
    rows[31] = rows[30]  # an ordinary pair of equal texts
    return rows


def frame():
    vectors = [None if i in PLANTED["null"] else row.tolist() for i, row in enumerate(planted())]
    texts = [f"a text about {i}" for i in range(ROWS)]
    return pd.DataFrame({"id": 5000 + np.arange(ROWS), "text": texts, "embedding": vectors})


@pytest.fixture
def source(tmp_path):
    rows = frame().to_dict("list")
    pq.write_table(pa.table(rows), tmp_path / "docs.parquet", row_group_size=250)
    return tmp_path / "docs.parquet"


def read_csv(path):
    return pd.read_csv(path, keep_default_na=False)  # one kind is spelled "null"


def counts(result):
    return {finding["kind"]: finding["rows"] for finding in result["findings"]}


def by_kind(found):
    return {kind: list(rows) for kind, rows in found.groupby("kind")["row"]}


EXPECTED = {kind: list(rows) for kind, rows in PLANTED.items()}
READERS = {
    "parquet": pd.read_parquet,
    "csv": read_csv,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.mark.parametrize("suffix", READERS)
def test_every_planted_row_is_listed_and_joins_with_the_source(source, suffix):
    dest = source.with_name(f"found.{suffix}")
    result = result_of("check", source, "--rows", dest, "--chunk-rows", 128, code=65)
    assert counts(result) == {kind: len(rows) for kind, rows in PLANTED.items()}
    found = READERS[suffix](dest)
    assert by_kind(found) == EXPECTED
    joined = found.merge(frame().reset_index(), left_on="key", right_on="id")
    assert list(joined["index"]) == list(found["row"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_tables_keep_their_null_and_nan_rows(tmp_path, suffix):
    source = tmp_path / f"docs.{suffix}"
    if suffix == "csv":
        frame().to_csv(source, index=False)
    else:
        source.write_text("".join(f"{json.dumps(row)}\n" for row in frame().to_dict("records")))
    abtt.check(source, rows=tmp_path / "found.csv")
    assert by_kind(read_csv(tmp_path / "found.csv")) == EXPECTED


def test_the_terminal_gets_counts_examples_and_advice(source):
    text = cli("check", source, code=65).stdout
    for part in ("100 rows from another model", "'6100' (row 1100)", "Embed them again", "--rows"):
        assert part in text


@pytest.mark.parametrize("suffix", READERS)
def test_a_clean_table_gets_an_empty_list(tmp_path, suffix):
    np.save(tmp_path / "rows.npy", model(0))
    result = result_of("check", tmp_path / "rows.npy", "--rows", tmp_path / f"found.{suffix}")
    assert (result["findings"], result["model_check"]) == ([], "full")
    assert READERS[suffix](tmp_path / f"found.{suffix}").empty


def test_the_list_replaces_nothing_unasked_and_never_the_source(source):
    before, dest = source.read_bytes(), source.with_name("found.csv")
    dest.write_text("mine")
    cli("check", source, "--rows", dest, code=73)
    cli("check", source, "--rows", source, "--overwrite", code=2)
    assert (source.read_bytes(), dest.read_text()) == (before, "mine")
    cli("check", source, "--rows", dest, "--overwrite", code=65)
    assert by_kind(read_csv(dest)) == EXPECTED


def test_a_transform_says_which_model_is_right():
    transform = abtt.fit(model(0), method="abtt")
    mostly_others = np.vstack([model(0, 300), strangers(700)])
    [finding] = abtt.check(mostly_others, transform=transform)["findings"]
    assert (finding["rows"], finding["examples"][0]["row"]) == (700, 300)


def test_a_stranger_outside_the_sample_is_found():
    rows = np.vstack([model(0, 30_000), strangers(2)])
    assert counts(abtt.check(rows)) == {"other-model": 2}


def test_copies_are_found_among_more_vectors_than_counters(monkeypatch):
    monkeypatch.setattr(findings, "_COUNTERS", 300)
    rows = model(0)
    rows[::30] = rows[0]
    assert counts(abtt.check(rows, chunk_rows=100)) == {"same-vector": 40}


def test_on_a_cluster_and_to_s3(source, cluster, bucket):
    flags = ("--rows", bucket.url("found.csv"), "--scheduler", cluster.address, "--chunk-rows", 128)
    cli("check", source, *flags, env=bucket.env, code=65)
    assert by_kind(read_csv(io.BytesIO(bucket.get("found.csv")))) == EXPECTED


def test_the_report_opens_with_the_findings(tmp_path):
    np.save(tmp_path / "rows.npy", np.nan_to_num(planted()[4:600]))
    text = cli("report", tmp_path / "rows.npy", tmp_path / "report.html").stdout
    assert text.startswith("odd-length: 2 rows")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<h1>") == 1
    assert "<h1>2 rows need a look</h1>" in page


def topics(data, name):
    with np.load(data / "models" / f"{name}.npz") as file:
        return [file[topic] for topic in ("bank", "film", "cranfield")]


@pytest.mark.parametrize(
    "share", [0.01, *(pytest.param(s, marks=pytest.mark.exhaustive) for s in (0.1, 0.4))]
)
@pytest.mark.parametrize(("own", "other"), list(permutations(MODELS, 2)))
def test_real_strangers_are_found(data, tmp_path, own, other, share):
    rows, others = (np.vstack(topics(data, name)) for name in (own, other))
    chosen = np.random.default_rng(0).choice(len(rows), int(share * len(rows)), replace=False)
    rows[chosen] = others[chosen]
    abtt.check(rows, rows=tmp_path / "found.csv")
    is_right = read_csv(tmp_path / "found.csv").query("kind == 'other-model'")["row"].isin(chosen)
    assert is_right.sum() >= 0.95 * len(chosen)
    assert (~is_right).sum() <= 0.002 * len(rows)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", MODELS)
def test_one_model_on_any_topics_has_no_stranger(data, name):
    each = topics(data, name)
    every = np.vstack(each)
    mostly_rounded = np.vstack([every[:300], every[300:].astype("f4").round(4)])
    for rows in (*each, every, every[::40], np.sign(every), mostly_rounded):
        assert "other-model" not in counts(abtt.check(rows))


@pytest.mark.exhaustive
def test_word_vectors_have_no_finding(glove):
    assert abtt.check(glove / "glove.bin")["findings"] == []
