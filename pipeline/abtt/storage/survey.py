"""Finds out with one request what S3 holds under a name, where probing takes two or three each.

A listing by the start of the name tells whether it is an object or a folder, its size and ETag,
and the same of the files beside it whose names only add a suffix. A survey is never brought up to
date: to see the storage as it is now, use a location without one.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from posixpath import basename

from abtt.errors import DeniedError
from abtt.storage import objects
from abtt.storage.failures import at_storage
from abtt.storage.location import Found, Location
from abtt.storage.together import together


def _look_at(family: Sequence[Location]) -> dict[str, Found]:
    """Nothing if the listing is refused. The usual probes then find the answer, or say why not."""
    first = family[0]
    with suppress(DeniedError), at_storage(first):
        if (names := objects.names_that_start_like(first)) is not None:
            return {file.url: names.get(basename(file.url), Found()) for file in family}
    return {}


def surveyed(*families: Sequence[Location]) -> Location:
    """The first location, with a survey of all of them as they are now.

    In each family, the names start with that of the first.
    """
    place = families[0][0]
    if not place.is_s3:
        return place
    place.remote()  # here, so that the threads share one client
    found = together(_look_at, families)
    return replace(place, survey={url: f for each in found for url, f in each.items()})
