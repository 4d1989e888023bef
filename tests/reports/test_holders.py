"""Idle holders, from a real Prometheus that has two hours of each exporter's series."""

import subprocess
import time

import httpx
import pytest

from extender.model.quantity import MIB
from tests.cli.support import fastfit, write
from tests.e2e.processes import Process, free_port, release_ports, wait_until
from tests.e2e.programs import tool
from tests.manifests import container, node, pod, runtime_with
from tests.reports.test_usage import HOUR, holder
from tests.server.support import Loopback

NEW_USE, NEW_MEMORY = "hami_container_device_utilization_ratio", "hami_vgpu_memory_used_bytes"
OLD_USE, OLD_MEMORY = "Device_utilization_desc_of_container", "vGPU_device_memory_usage_in_bytes"
DCGM_USE, DCGM_MEMORY = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"
MINUTES = 120


def new(name):
    target = 'namespace="kube-system",pod="monitor"'
    return f'{target},exported_namespace="team",exported_pod="{name}",device_uuid="{name}-0"'


def old(name):
    return f'podnamespace="team",podname="{name}",deviceuuid="{name}-0"'


def dcgm(name):
    return f'UUID="{name}-0",namespace="gpu-operator",pod="exporter"'


def steady(value):
    return [value] * MINUTES


# A metric, its labels, and a value for each minute, or None where it was not scraped.
SERIES = [
    (NEW_USE, new("resting"), steady(0)),
    (NEW_MEMORY, new("resting"), [2000 * MIB, *steady(500 * MIB)[1:]]),
    (OLD_USE, old("old-resting"), steady(0)),
    (OLD_MEMORY, old("old-resting"), steady(7000 * MIB)),
    (NEW_USE, new("working"), steady(85)),
    (NEW_USE, new("paused"), [*steady(90)[20:], *[0] * 20]),
    (NEW_USE, new("bursty"), steady(0)),
    ("hami_container_last_kernel_elapsed_seconds", new("bursty"), steady(40)),
    (NEW_USE, new("young"), steady(0)),
    (NEW_MEMORY, new("young"), steady(MIB)),
    (NEW_USE, new("newly-watched"), [*steady(None)[20:], *[0] * 20]),
    (NEW_USE, new("no-longer-watched"), [*steady(0)[20:], *[None] * 20]),
    (NEW_USE, new("interrupted"), [*[0] * 70, *[None] * 40, *[0] * 10]),
    (NEW_USE, new("garbled"), [*steady(0)[1:], "NaN"]),
    (DCGM_USE, dcgm("heir"), steady(0)),
    (DCGM_MEMORY, dcgm("heir"), [15000, *steady(1000)[1:]]),
    (DCGM_USE, 'UUID="GPU-3",namespace="team",pod="whole"', [0, *steady(None)[1:]]),
    (DCGM_MEMORY, 'UUID="GPU-3",namespace="team",pod="whole"', [1000, *steady(None)[1:]]),
    (DCGM_USE, dcgm("alone"), steady(0)),
    (DCGM_MEMORY, dcgm("alone"), steady(1000)),
    (DCGM_USE, dcgm("crowded"), steady(50)),
    (DCGM_MEMORY, dcgm("crowded"), steady(1000)),
    (DCGM_USE, dcgm("deserted"), steady(0)),
    (DCGM_USE, 'UUID="GPU-1",namespace="team",pod="whole"', steady(0)),
    (DCGM_MEMORY, 'UUID="GPU-1",namespace="team",pod="whole"', steady(1000)),
    (DCGM_USE, 'UUID="GPU-2",namespace="team",pod="half-seen"', steady(0)),
]
# By pod: its state, and the gpumem that is suggested instead of 8000.
EXPECTED = {
    "resting": ("idle", 2560),
    "old-resting": ("idle", None),
    "working": ("busy", None),
    "paused": ("busy", None),
    "bursty": ("busy", None),
    "young": ("unknown", None),
    "newly-watched": ("unknown", None),
    "no-longer-watched": ("unknown", None),
    "interrupted": ("unknown", None),
    "garbled": ("unknown", None),
    "heir": ("idle", None),
    "unmeasured": ("unknown", None),
    "alone": ("idle", 1280),
    "crowded": ("unknown", None),
    "deserted": ("idle", None),
}
COUNTED = {"whole": ("idle", None), "half-seen": ("unknown", None)}


def cluster(now):
    objects = [node("stock", allocatable={"nvidia.com/gpu": "4"})]
    for name in EXPECTED:
        objects += [
            node(name, [16000]),
            holder(name, 8000, now - (600 if name == "young" else 3 * HOUR), on=name),
        ]
    objects += [
        holder(f"beside-{name}", 8000, now - 3 * HOUR, "others", on=name) for name in ("crowded", "deserted")
    ]
    for cards, name in enumerate(COUNTED, 1):
        status = holder(name, 1, now - 3 * HOUR)["status"]
        objects.append(pod(name, container(gpu=cards), on="stock", namespace="team", status=status))
    return objects


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, first = tmp_path_factory.mktemp("prometheus"), int(time.time()) - 60 * (MINUTES - 1)
    lines = [
        f"{metric}{{{labels}}} {value} {first + 60 * minute}"
        for metric, labels, values in SERIES
        for minute, value in enumerate(values)
        if value is not None
    ]
    (folder / "series").write_text("\n".join([*lines, "# EOF", ""]))
    (folder / "config.yaml").write_text("{}")
    filling = [tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", "series", "data"]
    subprocess.run(filling, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    options = {"config.file": folder / "config.yaml", "storage.tsdb.path": folder / "data"}
    options["web.listen-address"] = address
    process = Process("prometheus", [tool("prometheus"), *(f"--{k}={v}" for k, v in options.items())], folder)

    def ready():
        try:
            return httpx.get(f"http://{address}/-/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        wait_until(ready, "Prometheus to load its blocks")
        yield f"http://{address}"
    finally:
        process.kill()
        release_ports()


def top(tmp_path, url, *arguments):
    settings = write(tmp_path / "settings.yaml", {"apps": {"prometheus": {"url": url}}})
    snapshot = write(tmp_path / "cluster.yaml", *cluster(time.time()))
    return fastfit("top", "--snapshot", snapshot, "--config", settings, *arguments)


def test_only_a_pod_that_was_seen_to_rest_for_an_hour_is_idle(prometheus, tmp_path):
    holders = top(tmp_path, prometheus, "-n", "team", "-o", "json").data["holders"]
    found = {each["pod"].removeprefix("team/"): (each["state"], each["suggestedGpumem"]) for each in holders}
    assert found == EXPECTED | COUNTED


def test_top_and_the_page_show_age_use_and_a_smaller_size(prometheus, tmp_path):
    shown = [" ".join(line.split()) for line in top(tmp_path, prometheus, "--all").out.splitlines()]
    assert "Measured use 7 of 19 holders idle, with 4.00 GPUs" in shown
    assert "team/resting idle 3h 0.50 0% 2000 / 8000 MiB 2560" in shown
    assert "team/heir idle 3h 0.50 0% ? / 8000 MiB" in shown
    assert "team/unmeasured unknown 3h 0.50 ? ? / 8000 MiB" in shown
    runtime = runtime_with(*cluster(time.time()), clock=time.time, apps={"prometheus": {"url": prometheus}})
    assert "try gpumem 2560" in Loopback(runtime).call("GET", "/").text


def test_without_an_answer_nobody_is_idle(prometheus, tmp_path):
    ran = top(tmp_path, f"{prometheus}/elsewhere", "-o", "json")
    assert (ran.code, ran.data["holders"]) == (0, [])
    assert "Prometheus cannot be read" in ran.err
