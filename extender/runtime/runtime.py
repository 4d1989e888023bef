"""All of fastfit over one cluster. The server, the commands and the Python API each make one."""

import time
from collections.abc import Callable

from extender.cluster.interface import Cluster
from extender.runtime.core import Core
from extender.runtime.leadership import Leadership
from extender.settings import Settings


class Runtime:
    def __init__(self, cluster: Cluster, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.core = Core(cluster, settings, clock)
        self.leadership = Leadership(self.core)
