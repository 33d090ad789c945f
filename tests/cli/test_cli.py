import json
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from abtt.engine import monitor
from support.cli import ABTT, cli, result_of
from support.systems import posix_only
from support.tables import all_but_the_top, content_of, make_table, read, word2vec_binary


def test_run_ends_with_a_summary(source, table, tmp_path):
    done = cli("run", source, tmp_path / "out.bin", "-D", 2)
    for label in ("500", "D = 2", "variance removed", "mean", "IsoScore", "time", "peak memory"):
        assert label in done.stdout
    assert done.stderr == ""
    np.testing.assert_allclose(
        read(tmp_path / "out.bin")[1], all_but_the_top(table[1], 2), atol=1e-5
    )


def test_the_record_has_true_figures(source, table, tmp_path):
    record = result_of("run", source, tmp_path / "out.zarr", "-D", 2)
    variances = np.linalg.eigvalsh(np.cov(table[1].T, bias=True))[::-1]
    np.testing.assert_allclose(record["spectrum"], variances, rtol=1e-5)
    assert record["variance_removed"] == pytest.approx(variances[:2].sum() / variances.sum())
    assert record["mean_norm"] == pytest.approx(np.linalg.norm(table[1].mean(axis=0)), rel=1e-5)
    assert record["sources"][0]["fingerprint"]["size"] == source.stat().st_size
    assert {"ingest", "fit", "write", "commit", "total"} <= set(record["seconds"])
    provenance = json.loads((tmp_path / "out.zarr/manifest.json").read_text())["provenance"]
    for key in ("job", "sources", "settings", "versions", "spectrum"):
        assert provenance[key] == record[key]


def test_fit_then_apply_is_run(source, tmp_path):
    cli("fit", source, tmp_path / "t.npz")
    cli("apply", tmp_path / "t.npz", source, tmp_path / "halves.zarr")
    quiet = cli("run", source, tmp_path / "whole.zarr", "--quiet")
    assert quiet.stdout == quiet.stderr == ""
    assert content_of(tmp_path / "halves.zarr") == content_of(tmp_path / "whole.zarr")

    (tmp_path / "narrow.bin").write_bytes(word2vec_binary(*make_table(9, 5)))
    refused = cli("apply", tmp_path / "t.npz", tmp_path / "narrow.bin", tmp_path / "x.bin", code=65)
    assert "12 dimensions, and these have 5" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("run absent.bin out.zarr", 65, "absent.bin was not found"),
        ("run source.bin out.zarr -D 12", 2, "0 to 11"),
        ("run source.bin out.zarr -D 3 --limit 4", 2, "too large for 4 row"),
        ("run source.bin out.zarr -D -1", 2, "0 or more"),
        ("run source.bin out.xls", 2, "not name a format"),
        ("run source.bin out.zarr --memory-limit 50MB", 2, "Allow at least"),
        ("run source.bin out.zarr --nonsense", 2, "--nonsense"),
        ("run source.bin", 2, "no dest"),
        ("run source.bin source.bin --overwrite", 73, "would change the source"),
        ("apply source.bin source.bin out.zarr", 65, "not a transform"),
    ],
)
def test_failures_are_clear_and_leave_nothing(source, tmp_path, arguments, code, said):
    before = source.read_bytes()
    done = cli(*arguments.split(), "--json", code=code, cwd=tmp_path)
    assert said in done.stderr
    assert json.loads(done.stdout)["exit_code"] == code
    assert os.listdir(tmp_path) == ["source.bin"]
    assert source.read_bytes() == before


def test_nan_names_its_word_as_plain_text(table, tmp_path):
    words, vectors = table
    words[77], vectors[77, 3] = b"\x1b[2J[bold]x", np.inf
    (tmp_path / "a.bin").write_bytes(word2vec_binary(words, vectors))
    said = cli("run", tmp_path / "a.bin", tmp_path / "b.bin", code=65).stderr
    assert r"row 78: the vector of '\x1b[2J[bold]x' holds NaN or infinity" in said


def test_a_stage_is_announced_only_once_it_is_slow(monkeypatch):
    said, clock = [], SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.setattr(monitor.log, "info", lambda text, *parts, extra: said.append(text % parts))
    for stage, seconds in (("fit", 1), ("write", 4)):
        with monitor.log_lines(stage, 20, "rows") as advance:
            advance(10)
            assert said == []
            clock.monotonic = partial(int, seconds)
            advance(10)
    assert said == ["write: started", "write: done in 3.0 s"]


def test_logs_as_json_lines(source, tmp_path):
    said = cli("run", source, tmp_path / "a.bin", "--log-json").stderr
    lines = [json.loads(line) for line in said.splitlines()]
    assert {"ingest", "write"} <= {line.get("stage") for line in lines}
    refused = cli("convert", source, tmp_path / "a.bin", "--log-json", code=73).stderr
    assert json.loads(refused)["exit_code"] == 73


@posix_only("pseudo-terminals")
def test_a_terminal_gets_bars(source, tmp_path):
    ours, theirs = os.openpty()
    command = [*ABTT, "run", source, tmp_path / "a.bin"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        try:
            while more := os.read(ours, 4096):
                screen += more
        except OSError:  # how Linux ends a pseudo-terminal
            pass
    os.close(ours)
    assert b"rows/s" in screen
    assert b"100%" in screen


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "abtt", "run", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"numpy", "dask", "rich"} & {line.split()[-1] for line in imports.splitlines()}
