"""The package as a user gets it: built from an sdist, and run outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_demo_runs_from_an_installed_sdist(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in ("extender", "_fastfit"):
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so", "*.c", "__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "setup.py", "-q", "sdist"], cwd=source, check=True, capture_output=True)
    (sdist,) = (source / "dist").iterdir()
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*install, "--target", site, sdist], check=True, capture_output=True)
    shutil.rmtree(source)

    def shipped(root):
        files = (path for name in ("extender", "_fastfit") for path in (root / name).rglob("*.*"))
        return {
            path.relative_to(root)
            for path in files
            if path.suffix not in (".pyc", ".c", ".so", ".pyx", ".pxd")
        }

    assert shipped(site) == shipped(ROOT)
    run = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output(
        [sys.executable, "-c", "import _fastfit.fit as f; print(f.__file__)"], **run
    )
    assert where.startswith(str(site))
    command = [sys.executable, site / "bin" / "fastfit", "serve", "--demo", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **run) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{url}/v1/nodes"
            ) as reply:
                assert len(json.load(reply)["nodes"]) == 6
        finally:
            server.kill()
