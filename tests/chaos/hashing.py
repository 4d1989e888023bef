"""The order of a set of strings must be the same in each run."""

import os
import sys


def restart_with_fixed_hashes() -> None:
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
