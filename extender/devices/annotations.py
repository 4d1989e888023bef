"""One wording for a node annotation that cannot be decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from extender.model.errors import InvalidInputError


@contextmanager
def decoding(key: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"annotation {key}: {error}") from None
