"""A client for Rapport's HTTP API. It imports nothing of the server."""

from rapport_client.admin import Admin
from rapport_client.client import Client, ReplyStream
from rapport_client.connection import RapportError

__all__ = ["Admin", "Client", "RapportError", "ReplyStream"]
