"""A client for Allstop. The API's messages and stubs are in allstop.v1."""

from allstop._async_client import AsyncClient
from allstop._client import Client
from allstop._errors import CallError, ConfigError, Error, NotFree, NotGone, WaitTimeout

__all__ = [
    "AsyncClient",
    "CallError",
    "Client",
    "ConfigError",
    "Error",
    "NotFree",
    "NotGone",
    "WaitTimeout",
]
