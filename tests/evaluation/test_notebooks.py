import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from support.needs import need

pytestmark = pytest.mark.exhaustive
NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    monkeypatch.setenv("ROWS", "20000")
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(name):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
        return str([cell.get("outputs") for cell in notebook.cells])

    return run


def test_tour(execute, hub, data):
    hub("sentence-transformers/all-MiniLM-L6-v2")
    assert "queen" in execute("tour")


def test_paper(execute, glove, data, monkeypatch):
    monkeypatch.setenv("GLOVE", str(glove / "glove.bin"))
    assert "(better)" in execute("paper")


def test_cluster(execute):
    assert "already-done" in execute("cluster")


def test_search(execute, data, tmp_path):
    need((data / "retrieval" / "cranfield").is_dir(), "ABTT_DATA lacks retrieval/cranfield")
    shown = execute("search")
    assert re.search(r"1,536 bytes a row became \d\d\b", shown)
    assert "<td>ndcg@10" in shown
    assert "<iframe" in shown
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]
