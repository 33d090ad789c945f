"""What Linux writes opens on Windows, and the other way round."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import abtt
from support.cli import cli
from support.needs import need
from support.systems import linux_only
from support.tables import all_but_the_top, read

RESULTS = {"a.zarr": {}, "b/": {}, "c.zarr": {"keep_versions": 2}}
ON_WINDOWS = f"""
import abtt
from abtt.cli.main import abtt as command

for name, options in {RESULTS}.items():
    command.main(["verify", "linux/" + name], standalone_mode=False)
    dest = ("windows/" + name).replace("/", chr(92))
    abtt.run("linux/" + name, dest, 2, **options)
"""


@linux_only
@pytest.mark.exhaustive
def test_results_cross_between_systems(source, table, tmp_path):
    need(os.environ.get("ABTT_WINE"), "set ABTT_WINE=1 to let tests/windows-python install Wine")
    for name, options in RESULTS.items():
        abtt.run(source, f"{tmp_path}/linux/{name}", 1, chunk_rows=64, **options)
    python = Path(__file__).parents[1] / "windows-python"
    subprocess.run(["bash", python, "-c", ON_WINDOWS], cwd=tmp_path, check=True)
    for name in RESULTS:
        cli("verify", tmp_path / "windows" / name)
        words, vectors = read(tmp_path / "windows" / name)
        assert words == table[0]
        np.testing.assert_allclose(vectors, all_but_the_top(table[1], 3), atol=1e-4)
    assert not any(b"\\\\" in file.read_bytes() for file in tmp_path.rglob("*.json"))
