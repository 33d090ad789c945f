"""Whatever a release offered keeps working. Its fixture is never rewritten."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

import abtt
from support import surface
from support.needs import need

ROOT = Path(__file__).parents[2]


def surface_of(release):
    return json.loads((ROOT / f"tests/fixtures/release-{release}.json").read_text())


@pytest.fixture(params=[1, 2], ids="release {}".format)
def released(request):
    return surface_of(request.param)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return surface.results(tmp_path_factory.mktemp("results"))


def test_commands_and_flags(released):
    now = surface.commands()
    for name, command in released["commands"].items():
        assert command["flags"].items() <= now[name]["flags"].items(), name
        assert command["arguments"] == now[name]["arguments"], name


def test_defaults_and_choices():
    now = surface.commands()
    for name, command in surface_of(2)["commands"].items():
        defaults = {flag: now[name]["defaults"].get(flag) for flag in command["defaults"]}
        assert defaults == command["defaults"], name
        assert set(command["choices"]) <= set(now[name]["choices"]), name


def test_job_file_keys(released):
    assert set(released["job_keys"]) <= set(surface.KEYS)


def test_python_names_and_parameters(released):
    now = surface.python_names()
    for name, parameters in released["python"].items():
        by_position = [parameter for parameter in parameters if parameter[1]]
        assert now[name][: len(by_position)] == by_position, name
        defaults = {parameter: default for parameter, _, default in now[name]}
        assert {p: default for p, _, default in parameters}.items() <= defaults.items(), name


def test_python_keywords():
    now, named = surface.python_keywords(), surface.python_names()
    for name, keywords in surface_of(2)["keywords"].items():
        assert set(keywords) <= {*now[name], *(parameter[0] for parameter in named[name])}, name


def test_every_public_name_is_in_the_manual():
    """A public name is kept for good, so none may become public by accident."""
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    added = surface.python_names().keys() - surface_of(1)["python"].keys()
    assert [name for name in added if f".{name.rpartition('.')[2]}" not in manual] == []


def assert_has_all(results, released):
    for name, result in released.items():
        assert results[name]["exit"] == result["exit"], name
        assert set(result["fields"]) <= set(results[name]["fields"]), name


def test_json_fields_and_exit_codes(released, results):
    assert_has_all(results, released["results"])


@pytest.mark.exhaustive
def test_json_fields_of_the_experiments(tmp_path):
    need(find_spec("torch"), "install the torch extra")
    assert_has_all(surface.experiment_results(tmp_path), surface_of(2)["experiments"])


def test_exit_codes_of_the_errors():
    errors = (abtt.UsageError, abtt.InputError, abtt.DestinationExistsError, abtt.TemporaryError)
    assert [error.exit_code for error in errors] == [2, 65, 73, 75]
    assert all(issubclass(error, abtt.AbttError) for error in errors)
    assert all(issubclass(error, ValueError) for error in errors[:2])
