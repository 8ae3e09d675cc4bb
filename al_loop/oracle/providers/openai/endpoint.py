"""An endpoint's URL and credentials. Importing this module needs no HTTP client."""

import ipaddress
import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from al_loop.exceptions import ConfigurationError
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.providers.openai.servers import (
    AZURE,
    OPENAI,
    OPENROUTER,
    SERVERS,
    UNKNOWN_SERVER,
    Server,
)

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODELS = ("gpt-4o-2024-08-06", "gpt-6-luna")
"""The paper's model and its successor, in order of preference."""
_GENERIC_KEY_VARIABLE = "OPENAI_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    """The base URL of an OpenAI-compatible API."""

    url: str

    @classmethod
    def from_config(cls, config: OracleConfig) -> Endpoint:
        url = (config.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).strip()
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        # The message omits the URL, because it may contain a password or a key.
        if not is_valid or parts.username or parts.query:
            raise ConfigurationError(
                "`base_url` must have the form http://localhost:8080/v1, with no password or "
                "query: put a key in OPENAI_API_KEY."
            )
        endpoint = cls(url.rstrip("/"))
        if parts.path.strip("/"):
            return endpoint
        return cls(endpoint.url + endpoint.server.base_path)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def server(self) -> Server:
        """The kind of server: a hosted one by its domain, and a local one by its default port."""
        port = urlsplit(self.url).port if self.is_local else None
        for server in SERVERS:
            has_domain = any(f".{self.host}".endswith(f".{domain}") for domain in server.domains)
            if has_domain or (port and port == server.local_port):
                return server
        return UNKNOWN_SERVER

    @property
    def is_openai(self) -> bool:
        return self.server is OPENAI

    @property
    def is_azure(self) -> bool:
        return self.server is AZURE

    @property
    def is_openrouter(self) -> bool:
        return self.server is OPENROUTER

    @property
    def is_local(self) -> bool:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host == "localhost"
        return address.is_loopback or address.is_unspecified

    @property
    def key_variable(self) -> str:
        """The environment variable that holds the key: the server's own, if it is set."""
        names = (name for name in self.server.key_variables if os.environ.get(name, "").strip())
        return next(names, _GENERIC_KEY_VARIABLE)

    @property
    def has_server_key(self) -> bool:
        """Whether the key is in a variable that only this kind of server uses."""
        return self.key_variable != _GENERIC_KEY_VARIABLE

    def get_api_key(self) -> str | None:
        """Return the API key, or None. A hosted service requires one."""
        key = os.environ.get(self.key_variable, "").strip()
        if not self._may_receive_key(key):
            key = ""
        if not key and self.server.domains:
            raise ConfigurationError(
                f"No API key for {self.server.name}: set {self.server.key_variables[0]}, pass "
                '`base_url` for a local server, or try `oracle="simulated"` on a pool with gold '
                "labels."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigurationError(f"{self.key_variable} has invalid characters: set it again.")
        return key or None

    @property
    def receives_openai_credentials(self) -> bool:
        """Whether OpenAI's ids and headers in the environment may be sent to this URL."""
        return self.is_openai or self._is_named_by_environment()

    def _may_receive_key(self, key: str) -> bool:
        """A service's key goes only to that service, or to a proxy that OPENAI_BASE_URL names."""
        issuer = next((s for s in SERVERS if s.key_pattern and re.match(s.key_pattern, key)), None)
        is_named_proxy = self._is_named_by_environment() and not self.server.domains
        return issuer in (None, self.server) or is_named_proxy

    def _is_named_by_environment(self) -> bool:
        return self.url == Endpoint.from_config(OracleConfig()).url
