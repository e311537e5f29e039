"""The database of one study: connections, the one lock, and the schema."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import sqlalchemy
from filelock import FileLock
from sqlalchemy import func, select
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session, sessionmaker

from depthtrials.common.errors import InputError, first_line
from depthtrials.study.folder import Folder, without_password
from depthtrials.study.tables import FORMAT, Base, Format, Slot, Study

ADVISORY_KEY = zlib.crc32(b"depthtrials")


class Storage:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.is_sqlite = folder.url.drivername == "sqlite"
        # Optuna compares heartbeats with the server's clock as if both were in one time zone.
        postgres = {"options": "-c timezone=UTC", "connect_timeout": 15}
        self.engine_options: dict[str, Any] = {
            "connect_args": {"timeout": 60} if self.is_sqlite else postgres,
            "pool_pre_ping": not self.is_sqlite,
        }
        try:
            self.engine = sqlalchemy.create_engine(folder.url, **self.engine_options)
        except ImportError:
            raise InputError('PostgreSQL needs its driver: pip install "psycopg[binary]"') from None
        self.transaction = sessionmaker(self.engine, expire_on_commit=False).begin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Covers schema creation, claiming and finishing. It ends with its holder's process."""
        if self.is_sqlite:
            with FileLock(f"{self.folder.url.database}.lock"):
                yield
        else:
            with self.engine.begin() as connection:
                connection.execute(select(func.pg_advisory_xact_lock(ADVISORY_KEY)))
                yield

    def find_study(self) -> Study | None:
        """The stored study, if there is one. Creates nothing."""
        if self.is_sqlite and not Path(str(self.folder.url.database)).exists():
            return None
        try:
            with self.transaction() as session:
                if not sqlalchemy.inspect(session.connection()).has_table(Format.__tablename__):
                    return None
                if (session.scalar(select(func.max(Format.version))) or FORMAT) > FORMAT:
                    raise InputError(f"A newer depthtrials wrote {self}. Upgrade to open it.")
                return session.get(Study, self.folder.id)
        except DatabaseError as error:
            raise InputError(
                f"The storage {self} cannot be opened ({first_line(error.orig or error)}). "
                "Check the address, the server and the password."
            ) from None

    def study(self) -> Study:
        if (study := self.find_study()) is None:
            raise InputError(f"{self} lacks the study of {self.folder.path}. Restore the database.")
        return study

    def create_schema(self) -> None:
        """Call under the lock."""
        if self.is_sqlite:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self.transaction() as session:
            Base.metadata.create_all(session.connection())
            session.merge(Format(version=FORMAT))

    def slots(self, session: Session, *conditions: Any) -> list[Slot]:
        return list(session.scalars(self.select_slots(*conditions)))

    def select_slots(self, *conditions: Any) -> sqlalchemy.Select:
        mine = select(Slot).where(Slot.study_id == self.folder.id, *conditions)
        return mine.order_by(Slot.priority, Slot.id)

    def __str__(self) -> str:
        return str(without_password(self.folder.url))
