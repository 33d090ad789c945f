"""Judgements as BEIR, TREC, ir_datasets, MTEB and pandas save them."""

import pandas as pd
import pytest

import abtt
from abtt.evaluation.data.judgements import read_qrels

JUDGED = {b"1": {b"30": 1, b"31": 0, b"33": -1}, b"12": {b"30": 2, b"9007199254740993": 1}}
ROWS = [(int(q), int(d), grade) for q, grades in JUDGED.items() for d, grade in grades.items()]
WRITERS = {
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "a.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "spaced": lambda frame, path: frame.to_csv(path, sep=" ", index_label=False, quoting=2),
    "a.parquet": lambda frame, path: frame.to_parquet(path, index=True),
    "a.feather": pd.DataFrame.to_feather,
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def frame_of(names):
    return pd.DataFrame(ROWS, columns=names.split())


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "frame",
    [
        frame_of("query-id corpus-id score").astype({"query-id": str, "score": float}),
        frame_of("query_id doc_id relevance").assign(iteration="0"),
        frame_of("qid docno label").iloc[:, ::-1].astype({"docno": "category"}),
        frame_of("QueryID PassageID Rel").assign(query="what, if so", score=0.5),
        frame_of("topic answer mark").astype({"topic": float}),
    ],
    ids=lambda frame: frame.columns[0],
)
def test_columns_are_found_by_name(tmp_path, name, frame):
    WRITERS[name](frame, tmp_path / name)
    assert read_qrels(tmp_path / name) == JUDGED


@pytest.mark.parametrize(
    "line",
    ["{q} {d} {g}", "{q}  {n}.5\t{d} {g}", "{q}\t{d}\t{g}\t0", "{q},{d},{g},Q0", "{n},{q},{d},{g}"],
)
def test_with_no_header(tmp_path, line):
    lines = [line.format(n=n, q=q, d=d, g=g) for n, (q, d, g) in enumerate(ROWS)]
    (tmp_path / "qrels").write_text("\n".join(["# round 1 2", *lines, "#"]))
    assert read_qrels(tmp_path / "qrels") == JUDGED


@pytest.mark.parametrize(
    ("grades", "message"),
    [([1, None, 1, 1, 1], "row 2"), ([1, 1, 0.5, 1, 1], "row 3"), ([[1]] * 5, "cannot be read")],
)
def test_bad_grades_in_a_table(tmp_path, grades, message):
    frame_of("qid pid score").assign(score=grades).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(abtt.InputError, match=message):
        read_qrels(tmp_path / "a.parquet")


@pytest.mark.parametrize("key", ["qid", "relevance"])
def test_a_partition_is_a_column(tmp_path, key):
    frame_of("qid pid relevance").assign(score=7).to_parquet(tmp_path, partition_cols=[key])
    assert read_qrels(tmp_path) == JUDGED


def test_a_folder_of_csv_parts_is_refused_with_a_remedy(tmp_path):
    frame_of("qid pid score").to_csv(tmp_path / "0.part")
    with pytest.raises(abtt.InputError, match="folder of csv parts"):
        read_qrels(tmp_path)
