"""Routes for apps and rendering, and the workload webhook."""

from starlette.routing import Route

ROUTES: list[Route] = []
