"""Runs fastfit as a user does, on the released data, and compares what it says with what the release said."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import yaml

from tests.e2e.processes import ROOT, TIMEOUT, Process, wait_until

DATA = Path(__file__).parent / "v1alpha1"
FASTFIT = [sys.executable, "-m", "extender"]
# Stands for a value that must be there, but may be anything.
ANY = "*"
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_WORDING = ("message", "warnings", "problem")
# Lists to which a release may add items.
_GROWING = (".causes", ".conditions", ".findings", ".largest", ".env", ".ignoredResources", ".pluginConfig")


def recorded(name: str):
    return yaml.load((DATA / name).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def as_of_now(name: str, folder: Path, age: int = 0) -> Path:
    """A copy whose times are moved, as if the release had written it `age` seconds ago."""
    shift = timedelta(seconds=int(time.time()) - age - recorded("release.yaml")["recordedAt"])

    def moved(found: re.Match) -> str:
        return (datetime.fromisoformat(found[0]) + shift).strftime("%Y-%m-%dT%H:%M:%SZ")

    (folder / name).write_text(_TIME.sub(moved, (DATA / name).read_text()))
    return folder / name


def run(*arguments, env: dict | None = None, stdin: str = "") -> subprocess.CompletedProcess:
    return subprocess.run(
        [*FASTFIT, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | (env or {}),
        timeout=TIMEOUT,
    )


@contextmanager
def serving(folder: Path, *arguments, env: dict | None = None):
    """Yield a client of `fastfit serve`, once it is ready."""
    server = Process("fastfit", [*FASTFIT, "serve", *arguments, "--listen", "127.0.0.1:0"], folder, env)
    try:
        url = wait_until(lambda: re.search(r"(http://127\.0\.0\.1:[1-9]\d*)\D", server.log), "a port")[1]
        limits = httpx.Limits(max_keepalive_connections=0)
        with httpx.Client(base_url=url, timeout=TIMEOUT, trust_env=False, limits=limits) as http:
            wait_until(lambda: http.get("/readyz").is_success, "fastfit to be ready")
            yield http
    finally:
        server.kill()


def lasting(value, free=()):
    """An answer less what may change: wording, times, and the values of the keys in `free`."""
    if isinstance(value, list):
        return [lasting(each, free) for each in value]
    if not isinstance(value, dict):
        return ANY if isinstance(value, str) and _TIME.fullmatch(value) else value
    kept = {}
    for key, each in value.items():
        if key in _WORDING or key in free or (key == "Error" and each):
            kept[key] = ANY if key != "Error" else "an error"
        elif key in ("FailedNodes", "FailedAndUnresolvableNodes") and each:
            kept[key] = {node: code_in(text) for node, text in each.items()}
        else:
            kept[key] = lasting(each, free)
    return kept


def code_in(text: str) -> str:
    """A reason about cards begins with its code. The others are in kube-scheduler's words."""
    return found[1] if (found := re.match(r"(\w+): ", text)) else ANY


def differences(then, now, where: str = "") -> list[str]:
    """What `now` has lost or changed. It may have more keys, and more items in the lists that may grow."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [
            line
            for key, value in then.items()
            for line in (
                differences(value, now[key], f"{where}.{key}") if key in now else [f"{where}.{key} is gone"]
            )
        ]
    if isinstance(then, list) and isinstance(now, list) and where.endswith(_GROWING):
        return [f"{where} has lost {old!r}" for old in then if all(differences(old, new) for new in now)]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [line for at, (old, new) in pairs for line in differences(old, new, f"{where}[{at}]")]
    return [] if then in (ANY, now) else [f"{where} was {then!r}, and is {now!r}"]
