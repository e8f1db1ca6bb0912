"""PyMySQL, without a megabyte for each connection."""

from ssl import SSLContext
from typing import Any

from pymysql import Connection  # type: ignore[import-untyped]

_contexts: dict[str, SSLContext] = {}


class SharingConnection(Connection):  # type: ignore[misc]
    """PyMySQL loads every CA certificate anew for each connection, whether it uses TLS or not.

    A failed attempt keeps them until the collector runs, so an outage would eat memory.
    """

    def _create_ssl_ctx(self, options: Any) -> SSLContext:
        if (key := repr(options)) not in _contexts:
            _contexts[key] = super()._create_ssl_ctx(options)
        return _contexts[key]
