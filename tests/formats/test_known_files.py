"""Small files modelled on what people really have, each with its right answer."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from support.cli import cli
from support.systems import not_under_wine

FOLDER = Path(__file__).parents[1] / "fixtures/inputs"
CASES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=not_under_wine if "delta" in name else ()) for name in CASES],
)
def test_convert(name, tmp_path):
    expected, dest = CASES[name], tmp_path / "out.parquet"
    code = 65 if expected.get("refuse") else 0
    flags = ["--no-keep-columns", *expected.get("args", [])]  # so that the choice of columns shows
    done = cli("convert", FOLDER / name, dest, *flags, code=code, cwd=FOLDER)
    # The file's name must not pass for the cause.
    said = done.stderr.replace((FOLDER / name).as_posix(), "").lower()
    if expected.get("refuse"):
        assert any(part in said for part in expected["mentions_any"])
        assert not list(tmp_path.iterdir())
        return
    table = pq.read_table(dest)
    if "words_hex" in expected:
        assert table["word"].to_pylist() == [bytes.fromhex(w) for w in expected["words_hex"]]
    else:
        assert table["word"].to_pylist() == expected["words"]
    np.testing.assert_allclose(table["vector"].to_pylist(), expected["vectors"], 1e-6, 1e-6)
    assert any(part in said for part in expected.get("warns_any", [""]))
