"""Runs Helm on the chart. As a script, it prints manifests/fastfit.yaml."""

import json
import os
import re
import subprocess

import yaml

from tests.e2e.processes import ROOT, TIMEOUT, tool

CHART = ROOT / "manifests"
_PLAIN_HEADER = """\
# The chart's defaults, written by `make manifests`. Change the chart, not this file.
# Set kube-scheduler's image tag to your cluster's version, then: kubectl apply -f manifests/fastfit.yaml
---
apiVersion: v1
kind: Namespace
metadata:
  name: fastfit
"""


def helm(*arguments, values: dict | None = None, kubeconfig=os.devnull) -> subprocess.CompletedProcess:
    command = [tool("helm"), *map(str, arguments), "--kubeconfig", str(kubeconfig)]
    return subprocess.run(
        command + (["--values", "-"] if values else []),
        input=json.dumps(values or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


def template(values: dict | None = None, *more: str, version: str = "v1.34.3", namespace="fastfit") -> str:
    done = helm(
        "template", "fastfit", CHART, "-n", namespace, "--kube-version", version, *more, values=values
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def objects(values: dict | None = None, **options) -> dict[tuple[str, str], dict]:
    """By kind and name."""
    documents = filter(None, yaml.safe_load_all(template(values, **options)))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def webhooks(*paths: str, settings: dict | None = None) -> list[dict]:
    """Those that are served at these paths, or all. Each has its `path` in place of a Service's address."""
    rendered = objects({"settings": settings or {}})
    found = []
    for kind in ("Mutating", "Validating"):
        for each in rendered[f"{kind}WebhookConfiguration", "fastfit"]["webhooks"]:
            each["path"] = each.pop("clientConfig")["service"]["path"]
            found.append(each)
    return [each for each in found if not paths or each["path"] in paths]


def plain_yaml() -> str:
    # Helm's releases differ in their blank lines.
    return _PLAIN_HEADER + re.sub(r"\n\s*\n", "\n", template(None, "--include-crds", "--no-hooks"))


if __name__ == "__main__":
    print(plain_yaml(), end="")
