import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import abtt
from support.cli import cli
from support.needs import need
from support.systems import WINDOWS

HOSTILE = "<script>$x$"


@pytest.fixture
def page(planted, tmp_path):
    words, vectors = planted
    # The most frequent word is labelled in a figure, and an extreme one is listed.
    words[0], vectors[0, 0] = HOSTILE, 99
    words[1], vectors[1, 0] = b"\x00\xff\xe8\xaa\x9e", -99
    abtt.save(abtt.Embeddings(words, vectors), tmp_path / "<b>.zarr")
    command = ("report", tmp_path / "<b>.zarr", tmp_path / "r.html", "-D", 2)
    assert "It helped" in cli(*command, "--similarity-file", tmp_path / "pairs.tsv").stdout
    cli(*command, code=73)
    return tmp_path / "r.html"


def test_the_page_in_a_browser(page, tmp_path):
    html = page.read_text(encoding="utf-8")
    assert not re.search(r"(src|href)=\"(?!data:)", html)
    images = [base64.b64decode(data) for data in re.findall(r"base64,([^\"]+)", html)]
    texts = [[*ElementTree.fromstring(image).itertext()] for image in images]
    assert len(images) == 5
    assert HOSTILE in texts[1]

    browser = shutil.which("chromium")
    need(browser, "chromium is not installed")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (
        not WINDOWS and os.geteuid() == 0
    )
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search(r"<body>\s*<h1>It helped", dom)
    assert "<bdi>&lt;script&gt;$x$</bdi>" in dom
    assert "<td>pairs.tsv</td>" in dom
    assert "<script" not in dom
    assert "<b>.zarr" not in dom
