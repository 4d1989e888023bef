"""The reference pages list what the code has, and no more."""

import re
from functools import reduce
from pathlib import Path

import msgspec
import pytest
import typer
import yaml

import extender
from extender.cli.main import make_command
from extender.cluster.memory import MemoryCluster
from extender.files.configuration import _leaves, _variable
from extender.runtime.runtime import Runtime
from extender.server.app import make_app
from extender.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read(name: str) -> str:
    return (ROOT / "docs" / name).read_text()


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_every_route_is_listed():
    routes = make_app(Runtime(MemoryCluster(), Settings())).routes
    served = {(method, route.path_format) for route in routes for method in route.methods - {"HEAD"}}
    assert set(re.findall(r"^\| `(GET|POST|DELETE) (\S+)` \|", read("routes.md"), re.MULTILINE)) == served


def test_every_setting_is_listed_with_its_variable_and_default():
    rows = re.findall(r"^\| `([\w.]+)`<br>`(\w+)` \| (.*?) \|", read("settings.md"), re.MULTILINE)
    leaves = [keys for keys, _ in _leaves(msgspec.inspect.type_info(Settings), ())]
    assert {name: key for key, name, _ in rows} == {_variable(keys): ".".join(keys) for keys in leaves}
    defaults = msgspec.json.decode(msgspec.json.encode(Settings()))
    (long_ones,) = re.findall(r"## Long defaults\n.*?```yaml\n(.*?)```", read("settings.md"), re.DOTALL)
    for key, _, shown in rows:
        default = reduce(dict.get, key.split("."), defaults)
        if shown == "[below](#long-defaults)":
            assert reduce(dict.get, key.split("."), yaml.safe_load(long_ones)) == default, key
        elif shown == "none":
            assert default in (None, "", [], {}), key
        else:
            assert yaml.safe_load(shown.strip("`")) == default, key


def test_every_command_and_option_is_listed():
    page = read("commands.md")
    found = dict(commands(typer.main.get_command(make_command())))
    assert [name for name in found if f"\n## {name.split()[0]}\n" not in page] == []
    assert [name for name in found if f"fastfit {name}" not in page] == []
    options = {each for command in found.values() for param in command.params for each in param.opts}
    missing = {each for each in options if each.startswith("--") and not re.search(rf"{each}(?![\w-])", page)}
    assert missing == set()


def test_every_python_name_is_listed():
    methods = [name for name in vars(extender.Fastfit) if not name.startswith("_")]
    page = read("python.md")
    assert [name for name in (*extender.__all__, *methods) if not re.search(rf"[`.]{name}[`(]", page)] == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def leads_somewhere(page: Path, link: str) -> bool:
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    if not (target.exists() and anchor):
        return target.exists()
    titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []
