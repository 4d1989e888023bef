"""Routes for pools and claims, and their webhooks."""

from starlette.routing import Route

ROUTES: list[Route] = []
