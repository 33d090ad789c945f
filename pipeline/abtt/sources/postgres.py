"""A PostgreSQL database as a source. Only the client connects to it, and workers get batches."""

from abtt.formats.postgres.read import read_table
from abtt.formats.postgres.server import Server
from abtt.sources.input import Fingerprint, Input
from abtt.sources.source import ParsedSource, Source
from abtt.storage.location import Location
from abtt.table.request import Request


class PostgresInput(Input):
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.name = self._server.name

    @property
    def fingerprint(self) -> Fingerprint:
        return {"size": None, "version": None}

    def has_changed(self) -> bool:
        return False  # a snapshot cannot

    def open(self, request: Request, spool: Location) -> Source:
        return ParsedSource(read_table(self._server, request), request, name=self.name)
