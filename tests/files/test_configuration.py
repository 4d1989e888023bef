import json
import logging
import subprocess
import sys

import pytest

from extender.files.configuration import load_settings
from extender.model.errors import InvalidInputError
from extender.server.logs import JsonFormatter, TextFormatter


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("server: {listen: 'file:1', logLevel: debug, logFormat: json}\ngpu:\n")
    return path


def test_a_flag_beats_the_environment_which_beats_the_file(file, monkeypatch):
    for name, value in {
        "SERVER_LISTEN": "env:1",
        "SERVER_LOG_LEVEL": "error",
        "GPU_DEFAULT_MEMORY": "2048",
        "PREEMPTION_ENABLED": "true",
        "SERVER_CERT_NAMES": "[a, b]",
        # The kubelet's, and a rendered workload's.
        "SERVICE_HOST": "10.0.0.1",
        "SERVER_PORT_443_TCP": "tcp://10.0.0.1:443",
        "STORAGE": "/data",
    }.items():
        monkeypatch.setenv(f"FASTFIT_{name}", value)
    settings = load_settings(
        file, {"--listen": ("server.listen", "flag:1"), "--f": ("server.logFormat", None)}
    )
    server = settings.server
    assert (server.listen, server.log_level, server.log_format) == ("flag:1", "error", "json")
    assert (settings.gpu.default_memory, settings.preemption.enabled) == (2048, True)
    assert server.cert_names == ("a", "b")


def test_a_variable_holds_an_optional_block_as_yaml(monkeypatch):
    monkeypatch.setenv("FASTFIT_APPS_PROMETHEUS", "{url: 'http://127.0.0.1:9090', queries: {podMemory: up}}")
    prometheus = load_settings(None).apps.prometheus
    assert (prometheus.url, prometheus.queries.pod_memory) == ("http://127.0.0.1:9090", "up")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FASTFIT_SERVER_LISSEN", "x"),
        ("FASTFIT_LEADERSHIP_LEASE_SECONDS", "soon"),
        ("FASTFIT_APPS_PROMETHEUS", "{ulr: x}"),
        ("FASTFIT_APPS_PROMETHEUS", "{url: "),
        ("FASTFIT_APPS_PROMETHEUS", "text"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInputError, match=name):
        load_settings(None)


@pytest.mark.parametrize(
    ("settings", "flags", "words"),
    [
        ("server: {tlsLisen: x}", [], "tlsLisen"),
        ("", ["--log-format", "xml"], "--log-format"),
        ("", ["--tls-listen", "127.0.0.1:0"], "--cert-dir"),
        ("", ["--tls-listen", "127.0.0.1:0", "--cert-dir", "/no/such"], "cannot read /no/such/tls.crt"),
    ],
)
def test_serve_refuses_to_start_in_one_line(file, settings, flags, words):
    file.write_text(settings)
    command = [
        sys.executable,
        "-m",
        "extender",
        "serve",
        "--demo",
        "--listen",
        "127.0.0.1:0",
        "--config",
        file,
    ]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=120)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1) and words in done.stderr


def test_a_log_entry_is_one_line_whatever_it_quotes():
    record = logging.makeLogRecord({"msg": "pod %s", "args": ("a\nERROR forged",), "node": "n1"})
    assert "\n" not in TextFormatter().format(record)
    entry = json.loads(JsonFormatter().format(record))
    assert (entry["message"], entry["node"]) == ("pod a\nERROR forged", "n1")
