"""The errors that any layer may raise, and that the edges turn into replies."""

from collections.abc import Iterator
from contextlib import contextmanager


class InvalidInputError(ValueError):
    """The message names the cause, and is fit to show to whoever sent the input."""

    # The index of the one at fault among a request's `manifests`, if that is known.
    manifest: int | None = None


class TooLargeError(InvalidInputError):
    """The input is past a limit."""


class UnavailableError(Exception):
    """This replica may not grant capacity right now. The message says why."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put the file or field at fault before the message of an InvalidInputError."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{subject}: {error}") from None


def quoted(value: object, limit: int = 60) -> str:
    """Show a user's value in a message: on one line, and short."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
