"""A database's URL, which alone holds the password, and read-only connections to it."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import unquote

from abtt.errors import AbttError, InputError, TemporaryError, UsageError, printable, require

# As libpq cuts it: the user's part ends at the first @, unless a / comes before that.
_URL = re.compile(r"(\w+://)(?:([^:@/]*)(:[^@/]*)?@)?([^?]*)(?:\?(.*))?", re.DOTALL)
_SECRET = re.compile(r"password|secret|scram_\w+_key")
# A failure to connect has no error code, so its words must tell whether trying again can help.
_LASTING = re.compile(
    r"authentication|password|pg_hba|does not exist|permission denied|not permitted|invalid "
    r"|SSL was required|certificate|not found",
    re.IGNORECASE,
)
_KEEPALIVES = {"keepalives_idle": 60, "keepalives_interval": 10}  # to notice a dead network
# The same table then gives the same text in the same order, whatever the server's own settings.
_SETTINGS = """SET TRANSACTION READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
    SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 3;
    SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0"""


class Server:
    def __init__(self, url: str) -> None:
        psycopg = require("psycopg", "postgres")
        parts = _URL.fullmatch(url)
        assert parts
        scheme, user, password, place, query = parts.groups("")
        try:
            self._parameters = psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # its message may quote the password
            self._parameters = None
        # A bare @ or / in a password makes libpq take a piece of it for the host or the database.
        is_miscut = "@" in place or re.search(r"\?\w+=", user + password)
        if self._parameters is None or is_miscut or "\0" in url:
            raise UsageError(
                "the database's URL is not valid, and is not shown since it may hold a password",
                "Check its parameters. In a name or a password, write @ as %40, / as %2F, "
                "& as %26, = as %3D, % as %25 and a space as %20.",
            )
        pairs = (pair for pair in query.split("&") if pair)
        safe = "&".join(p for p in pairs if not _SECRET.search(unquote(p.partition("=")[0])))
        self.name = printable(scheme + (user and f"{user}@") + place + (safe and f"?{safe}"))

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """A connection in a read-only transaction."""
        import psycopg

        parameters = _KEEPALIVES | self._parameters | {"client_encoding": "UTF8"}
        connection = None
        try:
            with closing(connection := psycopg.connect(**parameters)):
                connection.execute(_SETTINGS)
                yield connection
        except psycopg.Error as error:
            raise self._explained(error, connection is not None) from None

    def _explained(self, error: Any, was_connected: bool) -> AbttError:
        import psycopg

        reason = printable(" ".join((error.diag.message_primary or str(error)).split()))
        cause = f"cannot read {self.name}: {reason}"
        if was_connected:
            is_ended = error.diag.severity_nonlocalized == "FATAL"
            is_unfilled = error.sqlstate == "55000"  # a materialised view
            if is_ended or (isinstance(error, psycopg.OperationalError) and not is_unfilled):
                return TemporaryError(cause, "Run again once the server answers.")
            return InputError(cause, "Check that this user can SELECT the whole table.")
        if _LASTING.search(reason):
            return InputError(
                cause, "Check the URL, and the password in it, in PGPASSWORD or in ~/.pgpass."
            )
        return TemporaryError(cause, "Check the host and the port, or run again once it is up.")
