"""What editors and type checkers show is what the functions take."""

import doctest
import inspect
import typing

import pytest

import abtt
from abtt.api import embeddings, transform
from abtt.api import functions as api
from abtt.maths.methods import METHODS
from abtt.options import OPTIONS, Options

ARGUMENTS = {
    "save": (abtt.Embeddings(["a"], [[1.0]]), "b"),
    "run": ("a", "b"),
    "convert": ("a", "b"),
    "neighbours": ("a", "word"),
}


class Asked(Exception):
    pass


@pytest.mark.parametrize(
    "name",
    [name for name in abtt.__all__ if name.isalpha() and name.islower() and name != "export"],
)
def test_the_typed_keywords_are_the_options(name, monkeypatch):
    def tell(given, allowed, place):
        raise Asked(*allowed)

    function = getattr(abtt, name)
    monkeypatch.setattr(Options, "of", tell)
    with pytest.raises(Asked) as asked:
        function(*ARGUMENTS.get(name, ("a",)))
    parameters = inspect.signature(function).parameters
    [keywords] = typing.get_args(parameters["options"].annotation)
    typed = typing.get_type_hints(keywords)
    assert set(typed) == {*asked.value.args, "storage_options"} - set(parameters)
    for key in typed.keys() & OPTIONS.keys():
        if not (option := OPTIONS[key]).parse:
            wanted = typing.Literal[option.choices] if option.choices else option.kind
            assert wanted in typing.get_args(typed[key]), key


def test_fit_lists_every_method():
    assert all(f'- "{name}"' in abtt.fit.__doc__ for name in METHODS)


@pytest.mark.parametrize("module", [api, embeddings, transform])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
