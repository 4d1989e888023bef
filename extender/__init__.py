"""fastfit: a kube-scheduler extender for clusters that share GPUs.

The names in `__all__` are the public Python API. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from extender.model.errors import InvalidInputError
    from extender.runtime.api import Fastfit, Result
    from extender.scheduling.bind.binding import BindError

__all__ = ["BindError", "Fastfit", "InvalidInputError", "Result"]

_HOMES = {
    "BindError": "extender.scheduling.bind.binding",
    "Fastfit": "extender.runtime.api",
    "InvalidInputError": "extender.model.errors",
    "Result": "extender.runtime.api",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `fastfit --help` does not load the kernel.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
