"""The file beside a matrix that holds its keys."""

from dataclasses import replace

from abtt.storage.location import Location

SIDECAR_SUFFIX = ".vocab.txt"


def sidecar_of(table: Location) -> Location:
    return replace(table, url=table.url + SIDECAR_SUFFIX)
