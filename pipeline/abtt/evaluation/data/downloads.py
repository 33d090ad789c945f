"""Public data sets: from ABTT_DATA, or downloaded once from a pinned URL and checked."""

import hashlib
import logging
import os
from functools import cache
from pathlib import Path

from abtt.errors import InputError, TemporaryError
from abtt.publish.workspace import cache_folder
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.small import write_whole

log = logging.getLogger(__name__)


@cache
def pinned() -> dict[str, tuple[str, str]]:
    """Each file's sha256 and URL, by its path in a data folder."""
    rows = Path(__file__).with_name("downloads.tsv").read_text("utf-8").splitlines()[1:]
    return {path: (sha256, url) for path, sha256, url in (row.split("\t") for row in rows)}


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(name: str, alternative: str | None = None) -> Path:
    """`alternative` names a file with the same data that ABTT_DATA may hold instead."""
    sha256, url = pinned()[name]
    if folder := os.environ.get("ABTT_DATA"):
        path = Path(folder, name)
        if alternative and not path.is_file() and Path(folder, alternative).is_file():
            return Path(folder, alternative)
        if not path.is_file():
            raise InputError(
                f"ABTT_DATA is set, but {path} does not exist",
                f"Save {url} there, or unset ABTT_DATA to have it downloaded.",
            )
        if _sha256(path) != sha256:
            raise InputError(
                f"{path} is not the published file, so its scores would not be that data set's",
                f"Save {url} there. To score this one, give it as a file of your own.",
            )
        return path

    path = cache_folder() / "data" / name
    if path.is_file() and _sha256(path) == sha256:
        return path
    log.info("downloading %s", url)
    target = Location.parse(path)
    try:
        with expected_failures(target), Location(url).open() as stream:
            data = stream.read()
        if hashlib.sha256(data).hexdigest() != sha256:
            raise TemporaryError(f"{url} does not have its pinned sha256")
        write_whole(target, data, overwrite=True)
    except (InputError, TemporaryError) as error:
        raise TemporaryError(
            error.cause,
            f"Without a network, save {url} as {path}, "
            f"or set ABTT_DATA to a folder that holds {name}",
        ) from None
    return path
