"""`abtt export --model`, loaded by sentence-transformers itself."""

import importlib.util

import numpy as np
import pytest

import abtt
from abtt.export.export import export
from abtt.files.location import Location
from support.needs import need

need(importlib.util.find_spec("sentence_transformers"), "install the export extra")
# The import alone takes seconds.
pytestmark = [pytest.mark.exhaustive, pytest.mark.xdist_group("torch")]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The wing stalls at a high angle.", "Bread needs time to rise.", ""]


def load(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(name), device="cpu")


def fitted(folder, width=384, **options):
    rows = np.random.default_rng(0).normal(0.02, 0.05, (500, width)).astype(np.float32)
    transform = abtt.fit(rows, **options)
    transform.save(folder / "t.npz", overwrite=True)
    return transform


def append(folder, model, out, overwrite=False):
    places = map(Location.parse, (folder / "t.npz", folder / out, model))
    return export(*places, overwrite)


def test_a_sentence_is_the_map_of_its_old_encoding(hub, tmp_path):
    name = hub(MINILM)
    before = load(MINILM).encode(SENTENCES)
    first = fitted(tmp_path)
    [warning] = append(tmp_path, name, "once")["warnings"]
    assert "length 1" in warning
    once = load(tmp_path / "once").encode(SENTENCES)
    np.testing.assert_allclose(once, first.apply(before), rtol=0, atol=1e-5)

    second = fitted(tmp_path, method="rotate", dim=400, normalize=True)
    with pytest.raises(abtt.DestinationExistsError, match="source"):
        append(tmp_path, tmp_path / "once", "once", overwrite=True)
    (tmp_path / "twice").mkdir()
    (tmp_path / "twice/modules.json").write_text("[]")
    with pytest.raises(abtt.DestinationExistsError):
        append(tmp_path, tmp_path / "once", "twice")
    assert not append(tmp_path, tmp_path / "once", "twice", overwrite=True)["warnings"]
    twice = load(tmp_path / "twice").encode(SENTENCES)
    np.testing.assert_allclose(twice, second.apply(once), rtol=0, atol=1e-5)
    assert not list(tmp_path.rglob("*.bin"))

    fitted(tmp_path, width=12)
    with pytest.raises(abtt.InputError, match=r"takes 12 dimensions, and .* gives"):
        append(tmp_path, tmp_path / "once", "narrow")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["once", "t.npz", "twice"]


def test_pickles_and_other_folders_are_refused(tmp_path):
    fitted(tmp_path, width=12)
    (tmp_path / "model/1_Dense").mkdir(parents=True)
    with pytest.raises(abtt.InputError, match="not a sentence-transformers model"):
        append(tmp_path, tmp_path / "model", "out")
    (tmp_path / "model/modules.json").write_text('[{"path": ""}, {"path": "1_Dense"}]')
    (tmp_path / "model/1_Dense/pytorch_model.bin").write_bytes(b"never read")
    with pytest.raises(abtt.InputError, match="1_Dense has its weights only as a pickle"):
        append(tmp_path, tmp_path / "model", "out")
    assert not (tmp_path / "out").exists()

    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.txt").write_text("mine")
    with pytest.raises(abtt.DestinationExistsError, match="is a folder that is not"):
        append(tmp_path, tmp_path / "model", "notes", overwrite=True)
