"""A result of one kind, given where a command takes another."""

import abtt
from support.cli import cli


def test_a_store_given_as_a_transform_points_to_its_own(source, tmp_path):
    abtt.run(source, store := tmp_path / "clean.zarr")
    error = cli("apply", store, source, tmp_path / "again.npy", code=65).stderr
    assert "is a folder, not a transform" in error and "transform.npz" in error
    assert abtt.Transform.load(store / "transform.npz").method == "abtt"


def test_verify_says_that_a_single_file_has_no_manifest(source, tmp_path):
    abtt.run(source, file := tmp_path / "clean.bin")
    error = cli("verify", file, code=65).stderr
    assert "a single file" in error and ".abtt.json" not in error
