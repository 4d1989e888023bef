"""fastfit: a kube-scheduler extender for clusters that share GPUs.

The names in `__all__` are the public Python API. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from extender.apps.messages import Admitted, Refused
    from extender.model.errors import InvalidInputError
    from extender.queue.what_if.answer import WhatIf
    from extender.reports.explain.explanation import Explanation
    from extender.runtime.api import Fastfit, Result
    from extender.scheduling.bind.binding import BindError

__all__ = [
    "Admitted",
    "BindError",
    "Explanation",
    "Fastfit",
    "InvalidInputError",
    "Refused",
    "Result",
    "WhatIf",
]

_HOMES = {
    "Admitted": "extender.apps.messages",
    "BindError": "extender.scheduling.bind.binding",
    "Explanation": "extender.reports.explain.explanation",
    "Fastfit": "extender.runtime.api",
    "InvalidInputError": "extender.model.errors",
    "Refused": "extender.apps.messages",
    "Result": "extender.runtime.api",
    "WhatIf": "extender.queue.what_if.answer",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `fastfit --help` does not load the kernel.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
