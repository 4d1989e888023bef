"""Routes about one pod: explain, and the mutating webhook."""

from starlette.routing import Route

ROUTES: list[Route] = []
