import numpy as np
import pytest

import abtt
from abtt.evaluation.tune import contest
from support.cli import cli, result_of
from support.planted import unit
from support.tables import read


def test_it_finds_the_planted_noise_and_writes_a_job(planted, tmp_path):
    command = ("tune", "table.zarr", "--similarity-file", "pairs.tsv", "--output", "out/best")
    result = result_of(*command, cwd=tmp_path)
    assert result["choice"] == {"method": "abtt", "components": 2}
    [held_out] = result["held_out"]
    assert held_out["after"] > 95 > 50 > held_out["before"]
    assert result_of("run", "--config", tmp_path / "out/best.toml")["components"] == 2
    expected = abtt.Transform.load(tmp_path / "out/best.npz").apply(planted[1])
    np.testing.assert_allclose(read(tmp_path / "out/best.zarr")[1], expected, atol=1e-5)
    cli(*command, cwd=tmp_path, code=73)
    assert "Choice: --method abtt -D 2" in cli(*command, "--overwrite", cwd=tmp_path).stdout


def test_leave_them_as_they_are(planted, tmp_path):
    words, vectors = planted[0], unit(planted[1])
    lines = (f"{words[i]} {words[i + 1]} {vectors[i] @ vectors[i + 1]}\n" for i in range(300))
    (tmp_path / "raw").write_text("".join(lines))
    said = cli("tune", "table.zarr", "--similarity-file", "raw", cwd=tmp_path).stdout
    assert "Leave them as they are" in said
    assert not list(tmp_path.glob("tuned*"))


def test_held_out_items_do_not_sway_the_choice(planted, tmp_path, monkeypatch):
    halves, original = [], contest.tuning_half
    monkeypatch.setattr(contest, "tuning_half", lambda c: halves.append(original(c)) or halves[-1])
    files = {"similarity": tmp_path / "pairs.tsv"}
    first = abtt.tune(tmp_path / "table.zarr", files=files)
    lines = zip((tmp_path / "pairs.tsv").read_text().splitlines(), halves[0], strict=True)
    spoiled = (
        line if tuned else f"{line.rpartition(chr(9))[0]}\t{len(line)}" for line, tuned in lines
    )
    (tmp_path / "pairs.tsv").write_text("\n".join(spoiled))
    second = abtt.tune(tmp_path / "table.zarr", files=files)
    assert [c["tuning"] for c in second["candidates"]] == [c["tuning"] for c in first["candidates"]]
    assert second["held_out"][0]["after"] < 50


def test_too_few_items(planted, tmp_path):
    (tmp_path / "few").write_text("w1 w2 1\nw3 w4 2\nw5 w6 3\n")
    with pytest.raises(abtt.InputError, match="fewer than 20"):
        abtt.tune(tmp_path / "table.zarr", files={"similarity": tmp_path / "few"})
