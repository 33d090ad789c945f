"""Whatever release 1 offered keeps working. Its fixture is never rewritten."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

import abtt
from abtt.job.config import KEYS
from support import surface
from support.cli import result_of
from support.needs import need
from support.tables import content_of, glove_text, read

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((ROOT / "tests/fixtures/release-1.json").read_text())


@pytest.fixture(scope="module")
def release_1(tmp_path_factory):
    """An environment in which `python -m abtt` is release 1 itself."""
    done = subprocess.run(["git", "archive", "3ee1a67", "pipeline"], cwd=ROOT, capture_output=True)
    need(done.returncode == 0, "release 1 is not in this clone's history")
    folder = tmp_path_factory.mktemp("release-1")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "pipeline")}


def test_commands_and_flags():
    now = surface.commands()
    for name, released in RELEASED["commands"].items():
        assert released["flags"].items() <= now[name]["flags"].items(), name
        assert released["arguments"] == now[name]["arguments"], name


def test_job_file_keys():
    assert set(RELEASED["job_keys"]) <= set(KEYS)


def test_python_names_and_parameters():
    now = surface.python_names()
    for name, released in RELEASED["python"].items():
        by_position = [parameter for parameter in released if parameter[1]]
        assert now[name][: len(by_position)] == by_position, name
        defaults = {parameter: default for parameter, _, default in now[name]}
        assert {p: default for p, _, default in released}.items() <= defaults.items(), name


def test_every_public_name_is_in_the_manual():
    """A public name is kept for good, so none may become public by accident."""
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    added = surface.python_names().keys() - RELEASED["python"].keys()
    assert [name for name in added if f".{name.rpartition('.')[2]}" not in manual] == []


def test_json_fields_and_exit_codes(tmp_path):
    now = surface.results(tmp_path)
    for name, released in RELEASED["results"].items():
        assert now[name]["exit"] == released["exit"], name
        assert set(released["fields"]) <= set(now[name]["fields"]), name


def test_exit_codes_of_the_errors():
    errors = (abtt.UsageError, abtt.InputError, abtt.DestinationExistsError, abtt.TemporaryError)
    assert [error.exit_code for error in errors] == [2, 65, 73, 75]
    assert all(issubclass(error, abtt.AbttError) for error in errors)
    assert all(issubclass(error, ValueError) for error in errors[:2])


@pytest.mark.parametrize(
    "job",
    [
        "run source.bin out.zarr",
        "run source.txt out.npy -D 2 --dtype float16 --chunk-rows 64 --normalize --limit 400",
        "run source.bin out.parquet --method whiten --dim 4 --counts counts.txt --skip-bad-rows",
        "convert source.bin out.vec.gz --replace-whitespace _ --keep-zero-rows",
        "run parts out.bin --weights rank --fit-rows 300",
        "fit source.bin source.txt out.npz --method pvn",
        "apply t.npz source.bin out.safetensors",
    ],
)
def test_a_job_that_it_finished_is_a_no_op_with_the_same_values(
    release_1, source, table, tmp_path, job
):
    (tmp_path / "source.txt").write_bytes(glove_text(*table))
    (tmp_path / "counts.txt").write_bytes(b"".join(b"%s %d\n" % (w, len(w)) for w in table[0]))
    abtt.save(abtt.Embeddings(*table), tmp_path / "parts/part-0.parquet")
    (tmp_path / "parts/_SUCCESS").touch()
    abtt.fit(source).save(tmp_path / "t.npz")
    words = job.split()
    dest = tmp_path / next(word for word in words if word.startswith("out."))

    first = result_of(*words, cwd=tmp_path, env=release_1)
    before = content_of(dest)
    again = result_of(*words, cwd=tmp_path)
    assert (first["status"], again["status"]) == ("done", "already-done")
    assert content_of(dest) == before

    result_of(*job.replace("out.", "new.").split(), cwd=tmp_path)
    new = dest.with_name(dest.name.replace("out.", "new."))
    if dest.suffix == ".npz":
        old, now = (abtt.Transform.load(path).apply(table[1]) for path in (dest, new))
    else:
        (old_words, old), (new_words, now) = read(dest), read(new)
        assert old_words == new_words
    np.testing.assert_allclose(now, old, atol=2e-3 if "float16" in job else 1e-5)
