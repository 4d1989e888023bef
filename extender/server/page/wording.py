"""Rewords admission's messages for the paste box, which has none of the API's fields."""

import re

_OPENING = re.compile(r"^(manifests: |Cannot \w+ \S+/pasted: )")
_INDEX = re.compile(r"^manifests\[(\d+)\]")
_ADVICE_ON_FIELDS = re.compile(r"; [^;]*`(skip|requirement)`[^;]*")


def for_the_box(message: str) -> str:
    message = _INDEX.sub(lambda index: f"object {int(index[1]) + 1}", _OPENING.sub("", message))
    return _ADVICE_ON_FIELDS.sub("; delete that object from the box to ask about the rest", message)
