"""Runs the command in this process."""

import io
import json
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest
import yaml

from extender.cli.main import main
from tests.e2e.builders import container


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        assert self.code != 2, self.err
        return json.loads(self.out)


def fastfit(*arguments, stdin: str | bytes = b"") -> Ran:
    piped = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with (
        patch.object(sys, "argv", ["fastfit", *map(str, arguments)]),
        patch.object(sys, "stdin", piped),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as exit_,
    ):
        main()
    assert "Traceback" not in err.getvalue(), err.getvalue()
    # A pool's conditions are stamped with the time of asking, so two answers could differ by a second.
    timeless = re.sub(r"(?<=lastTransitionTime)(\W+)[0-9][-0-9T:]+Z", r"\1now", out.getvalue())
    return Ran(exit_.value.code, timeless, err.getvalue())


def refusal(*arguments, stdin: str | bytes = b"") -> str:
    ran = fastfit(*arguments, stdin=stdin)
    assert (ran.code, ran.out) == (2, ""), ran
    return ran.err


def text(*objects) -> str:
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False)


def write(path, *objects):
    path.write_text(text(*objects))
    return path


def deployment(name: str, gpumem: int, replicas: int = 1, namespace: str = "", **fields) -> dict:
    labels = {"app.kubernetes.io/instance": name}
    main = container("main", gpumem, **{"cpu": "1", "memory": "1Gi"} | fields)
    template = {"metadata": {"labels": labels}, "spec": {"schedulerName": "fastfit", "containers": [main]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }
