"""constraints.txt against pyproject.toml."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEEDED = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dra"]


def test_every_dependency_is_locked_to_an_allowed_version():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    locked = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    for each in map(Requirement, NEEDED + PROJECT["optional-dependencies"]["dev"]):
        assert locked[canonicalize_name(each.name)] in each.specifier, "run `make lock`"


def test_every_dependency_has_a_floor_for_make_test_lowest():
    for each in map(Requirement, NEEDED):
        assert [bound.operator for bound in each.specifier] == [">="], each.name
