"""Runner tokens. Only a token's digest is stored."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from trt_bot.store.database import Database
from trt_bot.store.tables import RunnerToken
from trt_ci.config.schema import Label
from trt_ci.errors import UsageError

PREFIX = "trtbot_"


def _digest(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()


def create(database: Database, name: str, labels: Sequence[str]) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise UsageError(f"{name!r} cannot name a token; use letters, digits, '.', '_' and '-'.")
    try:
        clean = sorted(set(TypeAdapter(list[Label]).validate_python(labels)))
    except ValidationError as error:
        raise UsageError(f"{error.errors()[0]['ctx']['error']}.") from None
    token = PREFIX + secrets.token_hex(32)
    row = {"name": name, "digest": _digest(token), "labels": clean, "created_at": time.time()}
    try:
        database.write(insert(RunnerToken).values(row))
    except IntegrityError:
        raise UsageError(f"A token named {name!r} exists. Revoke it, or pick a new name.") from None
    return token


def find(database: Database, token: str) -> RunnerToken | None:
    with database.session() as session:
        return session.scalar(select(RunnerToken).filter_by(digest=_digest(token)))


def list_all(database: Database) -> Sequence[RunnerToken]:
    with database.session() as session:
        return session.scalars(select(RunnerToken).order_by(RunnerToken.name)).all()


def revoke(database: Database, name: str) -> None:
    with database.transaction() as session:
        if not (token := session.get(RunnerToken, name)):
            raise UsageError(f"No token is named {name!r}. `trtbot token list` shows them.")
        session.delete(token)
