import re
import shlex

import click
import pytest

from abtt.cli.main import abtt as top
from support.cli import cli


def paths(command, *path):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, *path, name)


def examples_in(screen):
    return re.findall(r"^    (abtt .*)", screen, re.MULTILINE)


def flags_in(screen):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", screen, re.MULTILINE))


@pytest.mark.parametrize("path", list(paths(top)), ids=" ".join)
def test_each_screen_opens_with_examples_that_parse(path):
    brief, full = (cli(*path, flag).stdout for flag in ("-h", "--help"))
    examples = examples_in("\n".join(full.splitlines()[:9]))
    assert 2 <= len(examples) <= 3 and examples == examples_in(brief)
    assert "...\n" not in full.partition("Commands:")[2]
    for example in examples:
        command, (_, *arguments) = top, shlex.split(example)
        assert tuple(arguments[: len(path)]) == path
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        command.make_context(command.name, arguments, click.Context(top, **top.context_settings))

    assert flags_in(brief) <= flags_in(full) and len(flags_in(brief)) <= 13
    assert ("--help shows all" in brief) == (brief != full)


def test_the_bare_command_shows_its_help():
    assert cli(code=2).stderr == cli("--help").stdout


def test_the_examples_for_word_vectors_run(tmp_path):
    rows = (
        f"{word} {n} {n * n % 7} {n % 3}\n" for n, word in enumerate(["king", "paris", *"abcde"])
    )
    (tmp_path / "glove.txt").write_text("".join(rows))
    cli("convert", "glove.txt", "vectors.bin", cwd=tmp_path)
    names = ("run", "fit", "inspect", "neighbours")
    for example in (examples_in(cli(name, "-h").stdout)[0] for name in names):
        cli(*shlex.split(example)[1:], cwd=tmp_path)
    assert (tmp_path / "clean.bin").exists() and (tmp_path / "t.npz").exists()


@pytest.mark.parametrize("flag", [("--config", "job.toml"), ("--dtype", "bit")])
def test_an_experiment_has_no_flag_that_it_would_not_follow(flag):
    assert "No such option" in cli("experiment", "tsne", "a", "b.png", *flag, code=2).stderr
