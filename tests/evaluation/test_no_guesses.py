"""Test files that could be read in two ways give no figure."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from support.cli import cli, result_of

SCORES = np.random.default_rng(0).uniform(0, 10, 30).round(1)


def write(path, lines):
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))


def refusal(*arguments, **how):
    return cli(*arguments, code=65, **how).stderr


@pytest.mark.parametrize("order", ["w w score sd", "score w w sd"])
def test_two_columns_that_may_be_the_score(planted, tmp_path, order):
    def line(n):
        cells = {"score": SCORES[n], "sd": SCORES[-n] / 4}
        return [cells.get(name, f"w{n + at}") for at, name in enumerate(order.split())]

    write(tmp_path / "own", map(line, range(30)))
    said = refusal("evaluate", "table.zarr", "--similarity-file", "own", cwd=tmp_path)
    assert "may be the score" in said and "header" in said


def test_a_column_of_ids_is_not_the_score(planted, tmp_path):
    write(tmp_path / "own", ([SCORES[n], *planted[0][n : n + 2], 7 * n] for n in range(30)))
    result = result_of("evaluate", "table.zarr", "--similarity-file", "own", cwd=tmp_path)
    unit = planted[1] / np.linalg.norm(planted[1], axis=1, keepdims=True)
    expected = spearmanr((unit[:30] * unit[1:31]).sum(axis=1), SCORES).statistic
    assert result["summary"][0]["before"] == pytest.approx(100 * expected)


def test_a_first_line_that_may_be_a_header(planted, tmp_path):
    command = "evaluate", "table.zarr", "--categorization-file", "own"
    lines = [("w0", "rare"), *((f"w{n}", "ab"[n % 2]) for n in range(1, 9))]
    write(tmp_path / "own", lines)
    assert "may be a header" in refusal(*command, cwd=tmp_path)
    for header, rest in ((("word", "class"), lines), (("noun", "Category"), lines[1:])):
        write(tmp_path / "own", [header, *rest])
        assert result_of(*command, cwd=tmp_path)["scores"][0]["total"] == len(rest)


def test_a_published_set_that_was_changed(planted, tmp_path, monkeypatch):
    (tmp_path / "similarity").mkdir()
    write(tmp_path / "similarity/EN-RG-65.txt", [("w1", "w2", 3)])
    monkeypatch.setenv("ABTT_DATA", str(tmp_path))
    said = refusal("evaluate", "table.zarr", "--tasks", "similarity", cwd=tmp_path)
    assert "is not the published file" in said


def test_counts_of_other_words(planted, tmp_path):
    write(tmp_path / "counts", [("other", 5), ("words", 3)])
    assert "none of the words" in refusal(
        "inspect", "table.zarr", "--counts", "counts", cwd=tmp_path
    )
