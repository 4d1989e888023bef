"""Chromium, and a server for it to look at."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.e2e.processes import wait_until
from tests.e2e.programs import Fastfit

# Or it calls home at every start.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is missing: install it, or set $CHROMIUM to its path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*_QUIET, "--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def serving(folder, *arguments):
    server = Fastfit("fastfit", list(arguments), folder)
    try:
        server.find_url()
        with server.http:
            wait_until(server.ready, "fastfit to be ready")
            yield server
    finally:
        server.kill()


def reserve(server, name, namespace, gpu):
    request = {"name": name, "namespace": namespace, "reserve": True, "requirement": {"gpu": gpu}}
    server.http.post("/v1/apps/admit", json=request).raise_for_status()


def deployment(replicas, mib):
    return f"""\
kind: Deployment
metadata: {{name: summarize}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: summarize}}}}
  template:
    metadata: {{labels: {{app: summarize}}}}
    spec:
      containers:
        - name: main
          image: example/summarize
          resources:
            limits:
              cpu: 1
              memory: 4Gi
              nvidia.com/gpu: 1
              nvidia.com/gpumem: {mib}
"""
