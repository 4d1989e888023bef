"""The read-only page at `/`."""

from extender.server.page.routes import ROUTES

__all__ = ["ROUTES"]
