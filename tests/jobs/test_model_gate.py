"""Another model's rows stop a job, and a new topic does not."""

from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.store.npz import transform_id
from support.cli import result_of
from support.layer_norm import REAL_MODELS, embedded, real

OWN, NEW_TOPIC, OTHER = embedded(1, 600), embedded(1, 600, topic=1), embedded(2, 600)


def put(folder, name, rows):
    folder.mkdir(exist_ok=True)
    ids = [f"{name}-{row}" for row in range(len(rows))]
    pq.write_table(pa.table({"id": ids, "vector": list(rows)}), folder / f"{name}.parquet")
    return folder


def with_a_tenth(own, other):
    return np.where((np.arange(len(own)) % 10 == 3)[:, None], other[: len(own)], own)


@pytest.mark.parametrize("way", ["--dim 16", "--dim 16 --refit", "--method none"])
def test_a_night_is_refused_a_part_with_strangers_and_names_them(tmp_path, way):
    lake = put(tmp_path / "lake", "a", OWN)
    night = ["run", lake, f"{tmp_path}/out/", "--incremental", *way.split()]
    assert result_of(*night)["model_check"] == "none"
    put(lake, "b", NEW_TOPIC)
    assert result_of(*night)["model_check"] == "full"
    put(lake, "c", NEW_TOPIC)
    put(lake, "d", with_a_tenth(OWN, OTHER))
    refusal = result_of(*night, code=65)
    [file] = refusal["figures"]["files"]
    assert file["name"] == "d.parquet" and 30 < file["rows"] <= 60
    assert file["keys"] and all(key[0] + key[-1] == "d3" for key in file["keys"])
    assert file["keys"][0] in refusal["error"]
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 2
    assert result_of(*night, "--no-model-check")["model_check"] == "off"


@pytest.mark.parametrize("name", ["in.npy", "in.zarr"])
@pytest.mark.parametrize("chunk_rows", [None, 500])
def test_good_rows_do_not_hide_a_short_stretch(tmp_path, name, chunk_rows):
    transform = abtt.fit(OWN, method="none")
    rows = np.tile(NEW_TOPIC, (10, 1))
    rows[4000:4020] = OTHER[:20]
    abtt.convert(rows, tmp_path / name)
    with pytest.raises(abtt.InputError, match=r"of the 6,000 rows .* another model"):
        abtt.run(tmp_path / name, tmp_path / "out.npy", transform=transform, chunk_rows=chunk_rows)
    assert not (tmp_path / "out.npy").exists()


def test_a_transform_from_tune_knows_its_model(tmp_path):
    abtt.tune(put(tmp_path / "own", "a", OWN), bytes=24, output=tmp_path / "tuned")
    job = {"dest": tmp_path / "out.parquet", "config": tmp_path / "tuned.toml"}
    with pytest.raises(abtt.InputError, match="another model"):
        abtt.run(put(tmp_path / "other", "a", OTHER), **job)
    assert abtt.run(put(tmp_path / "new", "a", NEW_TOPIC), **job)["model_check"] == "full"


def test_check_refuses_a_transform_that_does_not_know_its_model():
    unseen = abtt.Transform.from_affine(np.eye(OWN.shape[1]))
    with pytest.raises(abtt.UsageError, match="no signature of its model"):
        abtt.check(OTHER, transform=unseen)


def test_apply_checks_arrays_and_frames_but_not_on_a_stray_row(tmp_path):
    abtt.fit(OWN, 2).save(tmp_path / "t.npz")
    transform = abtt.Transform.load(tmp_path / "t.npz")
    for rows in (OTHER, pa.table({"vector": list(OTHER)})):
        with pytest.raises(abtt.InputError, match="another model"):
            transform.apply(rows)
        assert len(transform.apply(rows, model_check=False)) == 600
    assert transform_id(transform._unchecked._affine) == transform_id(transform._affine)
    assert len(transform.apply(np.vstack([NEW_TOPIC, OTHER[:2]]))) == 602
    assert all(transform.apply(row.round(3)).any() for row in NEW_TOPIC[:100])


@pytest.mark.parametrize("command", ["evaluate", "tune", "report"])
def test_queries_from_another_model_are_refused(tmp_path, command):
    np.save(documents := tmp_path / "documents.npy", OWN)
    np.save(queries := tmp_path / "queries.npy", OTHER[:50])
    more = {"evaluate": ["-D", 1], "tune": [], "report": [tmp_path / "report.html"]}[command]
    arguments = [command, documents, *more, "--queries", queries]
    assert "another model" in result_of(*arguments, code=65)["error"]
    if command == "evaluate":
        result_of(*arguments, "--no-model-check")


@pytest.mark.parametrize(("fitted", "other"), list(permutations(REAL_MODELS, 2)))
def test_real_models_pass_on_new_topics_and_are_told_apart(data, tmp_path, fitted, other):
    own, others = real(data, fitted), real(data, other)
    transform = abtt.fit(own["bank"], 2)
    for topic in ("film", "cranfield"):
        transform.apply(own[topic])
        with pytest.raises(abtt.InputError, match="another model"):
            transform.apply(with_a_tenth(own[topic], others[topic]))
    with pytest.raises(abtt.InputError, match="another model"):
        transform.apply(others["film"][0 if other == "e5-small" else slice(20)])


def test_a_first_fit_takes_new_topics_but_not_two_models(data, tmp_path):
    for topic, rows in real(data, "minilm-l6").items():
        lake = put(tmp_path / "lake", topic, rows[:200])
    abtt.run(lake, f"{tmp_path}/one/", 1)
    put(lake, "sibling", real(data, "minilm-l12")["bank"][:200])
    with pytest.raises(abtt.InputError, match=r"two models.*sibling"):
        abtt.run(lake, f"{tmp_path}/two/", 1)


def test_an_older_transform_is_checked_by_its_zero_values(data, tmp_path):
    own = real(data, "minilm-l6")
    abtt.fit(own["bank"], 3).save(file := tmp_path / "t.npz")
    with np.load(file) as new:
        old = {key: new[key] for key in new if not key.startswith("signature_")}
    np.savez(file, **old | {"format_version": 1})
    assert abtt.run(own["film"], tmp_path / "a.npy", transform=file)["model_check"] == "partial"
    with pytest.raises(abtt.InputError, match="another model"):
        abtt.run(real(data, "minilm-l12")["film"], tmp_path / "b.npy", transform=file)
