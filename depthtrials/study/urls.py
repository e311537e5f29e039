"""Storage URLs, whose passwords must not be shown."""

from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from depthtrials.common.errors import InputError

VARIABLE = "DEPTHTRIALS_STORAGE"


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        # Otherwise the rest of such a password would be taken for the host, and printed.
        if "@" in (url.host or "") or (url.password and "@" in (url.database or "")):
            raise InputError(
                "In the storage's URL, write a password's @ as %40, or use PGPASSWORD."
            )
        if "password" in url.query:
            raise InputError("Give the password as USER:PASSWORD@HOST, or in PGPASSWORD.")
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=str(Path(str(url.database)).resolve()))
    # The text is not repeated, since it may hold a password.
    raise InputError("The storage must be postgresql://USER@HOST/DATABASE or sqlite:///FILE.")


def without_password(url: URL) -> URL:
    return url.difference_update_query(["password", "sslpassword"])._replace(password=None)
