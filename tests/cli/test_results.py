"""Each command as a function: its result as a notebook shows it, and its errors."""

import json
import pickle
import subprocess
import sys
from html import unescape

import numpy as np
import pyarrow as pa
import pytest

import abtt
from abtt.cli.main import abtt as commands
from abtt.options import OPTIONS, flag_of
from support.cli import cli

ROWS = np.random.default_rng(0).normal(size=(200, 12)) * np.linspace(4, 1, 12)
WORDS = ["<b>bold</b>", "\x1b[2J", *(f"w{row}" for row in range(198))]


def test_each_command_has_a_function():
    assert set(commands.commands) - set(abtt.__all__) == {"apply", "experiment"}
    assert pickle.loads(pickle.dumps(abtt.report)) is abtt.report


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", ["import abtt.export", "abtt.export"])
def test_a_subpackage_does_not_hide_the_function_of_its_name(first):
    script = f"""import abtt
{first}
from abtt.export import onnx_graph as graph
from abtt import export
assert callable(export) and abtt.export is export and graph.onnx_bytes
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_result_shows_what_its_command_prints(source):
    result = abtt.inspect(source)
    assert repr(result) == cli("inspect", source).stdout.rstrip("\n")
    assert json.loads(json.dumps(result)) == json.loads(cli("inspect", source, "--json").stdout)
    assert "<td>before</td><td>after</td>" in result._repr_html_()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    del result["before"]
    assert repr(result) == repr(dict(result))


def test_words_stay_text():
    for call in (abtt.inspect, lambda emb: abtt.neighbours(emb, WORDS[0], top=199)):
        result = call(abtt.Embeddings(WORDS[:14], ROWS[:14]))
        assert "&lt;b&gt;bold" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
        assert "\x1b" not in repr(result) + result._repr_html_()


def test_jobs_show_their_summaries(tmp_path):
    transform = abtt.fit(ROWS, 1)
    record = abtt.run(ROWS, tmp_path / "a.zarr", transform=transform)
    assert "<td>rows</td><td>200</td>" in record._repr_html_()
    assert "is whole: 200 rows" in repr(abtt.verify(tmp_path / "a.zarr"))
    transform.save(tmp_path / "t.npz")
    abtt.export(tmp_path / "t.npz", tmp_path / "saved.onnx")
    assert "12 → 12" in repr(abtt.export(transform, tmp_path / "held.onnx"))
    assert (tmp_path / "held.onnx").read_bytes() == (tmp_path / "saved.onnx").read_bytes()


@pytest.mark.exhaustive
def test_a_report_is_shown_or_saved(tmp_path):
    given = {"queries": ROWS[:80] + 1, "qrels": {row: {row: 1} for row in range(80)}}
    shown = abtt.report(ROWS, transform=abtt.fit(ROWS, 1), **given)
    assert "None" not in repr(shown) + repr(abtt.tune(ROWS, **given))
    assert shown._repr_html_().startswith("<iframe sandbox")
    saved = abtt.report(ROWS, tmp_path / "page.html", **given)
    assert (tmp_path / "page.html").read_text(encoding="utf-8") in unescape(saved._repr_html_())


def test_an_error_names_the_keyword():
    with pytest.raises(abtt.UsageError, match="dim=") as caught:
        abtt.fit(ROWS, method="pca", dim=99)
    assert "--" not in str(caught.value)
    for name, option in OPTIONS.items():
        said = str(abtt.UsageError(f"{flag_of(name)} is wrong"))
        assert said == f"{name}={'True' * (option.kind is bool)} is wrong."
    kept = "the token 'a --dim b' of /hub/models--a--b is odd"
    assert str(abtt.InputError(kept, "Give --vocab FILE.")) == f"{kept}. Give vocab=FILE."


@pytest.mark.parametrize(("key", "label"), [("word", "words"), ("doc_id", "rows")])
@pytest.mark.parametrize("dry_run", [True, False])
def test_documents_are_not_called_words(tmp_path, key, label, dry_run):
    table = pa.table({key: WORDS, "vector": list(ROWS)})
    record = abtt.run(table, tmp_path / "a.parquet", 1, dry_run=dry_run)
    assert f"<td>{label}</td>" in record._repr_html_()
    assert record["words"] == 200
