"""Parses PostgreSQL URLs, and keeps passwords out of everything that is logged or stored."""

import re
from dataclasses import dataclass
from typing import Self

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from al_loop.exceptions import ConfigurationError

_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_SCHEMA_NAME = re.compile(r"[a-z_][a-z0-9_]{0,62}")
# Matches a scheme (`Path` may have collapsed its slashes), USER:PASSWORD@, or libpq's keywords.
_URL_PATTERN = re.compile(r"^\s*[a-zA-Z][\w+:]+:[/\\]|^\w+:[^/\\]+@|\bpassword=")
_URL_FORMAT = "postgresql://USER@HOST:PORT/DATABASE"

# Passwords from URLs are cached in memory, for this process's later connections to that server.
_secrets: dict[URL, dict[str, str]] = {}


def is_url(location: object) -> bool:
    """Return whether `location` resembles a URL. Used as a path, it could leak a password."""
    return _URL_PATTERN.search(str(location)) is not None


@dataclass(frozen=True)
class DatabaseUrl:
    """The location of a PostgreSQL schema. `url` contains neither `schema` nor any secret."""

    url: URL
    schema: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a URL. Errors never quote `text`, since a malformed URL may contain a password."""
        try:
            parsed = make_url(text.strip())
        except ArgumentError, ValueError:
            raise ConfigurationError(
                f"The database URL cannot be read. Write it as {_URL_FORMAT}."
            ) from None
        if parsed.drivername.lower() not in _SCHEMES:
            raise ConfigurationError(
                f"A database URL must be PostgreSQL's. Write it as {_URL_FORMAT}."
            )
        if text.count("@") > 1:
            raise ConfigurationError(
                "The database URL has more than one @. Write the others as %40."
            )
        options = {name: values[-1] for name, values in parsed.normalized_query.items()}
        schema = options.pop("schema", None)
        if schema is not None and not _SCHEMA_NAME.fullmatch(schema):
            raise ConfigurationError(
                "A schema's name must match [a-z_][a-z0-9_]* and have at most 63 characters."
            )
        secrets = {name: options.pop(name) for name in list(options) if "password" in name.lower()}
        if parsed.password:
            secrets["password"] = parsed.password
        url = URL.create(
            "postgresql", parsed.username, None, parsed.host, parsed.port, parsed.database, options
        )
        _secrets.setdefault(url, {}).update(secrets)
        return cls(url, schema)

    @property
    def secrets(self) -> dict[str, str]:
        return _secrets.get(self.url, {})

    def __str__(self) -> str:
        return str(self.url.update_query_dict({"schema": self.schema} if self.schema else {}))
