"""Runs the benchmarks. Arguments go to pytest, so `-k filter` picks some."""

import sys

import pytest

arguments = sys.argv[1:]
paths = [] if any(each.startswith("bench") for each in arguments) else ["bench"]
columns = ["--benchmark-columns=median,iqr,rounds", "--benchmark-sort=name"]
sys.exit(pytest.main([*paths, "-q", *columns, *arguments]))
