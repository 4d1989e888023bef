"""Advice is tested by following it."""

import asyncio
import re

import pytest

from extender.devices.misspellings import meant_resource
from tests.cli.support import fastfit, refusal, text, write
from tests.e2e.builders import GPU, GPU_CORES, GPU_MEMORY, allocation, node, placed_pod, pod
from tests.pools.support import World

COMMANDS = pytest.mark.parametrize("command", ["admit", "explain"])


def asking(command, limits, source=("--demo",)):
    return fastfit(command, "-f", "-", *source, stdin=text(pod("p", limits={GPU: 1} | limits)))


@COMMANDS
@pytest.mark.parametrize(
    ("resource", "written", "advised"),
    [
        *((GPU_MEMORY, each, "16384") for each in ("16GB", "16 GiB", "16g", "16Gi", "16384MB")),
        (GPU_MEMORY, "1.5GB", "1536"),
        (f"{GPU_MEMORY}-percentage", "25%", "25"),
        ("memory", "4GB", "4Gi"),
        ("memory", "1.2.3GB", "512Mi"),
        ("cpu", "2GB", "500m"),
    ],
)
def test_the_amount_that_is_advised_is_accepted(command, resource, written, advised):
    refused = asking(command, {resource: written})
    assert (
        re.search(r"(?:write|write it like|did you mean) ([0-9]\w*)", refused.out + refused.err)[1] == advised
    )
    assert asking(command, {GPU_MEMORY: 100, resource: advised}).code == 0


@pytest.mark.parametrize(
    ("resource", "fix"),
    [(GPU, f"write 1 and set {GPU_MEMORY}"), (GPU_CORES, "as in 50"), ("amd.com/apu", "given out whole")],
)
def test_a_fraction_is_told_what_its_own_resource_takes(resource, fix):
    said = asking("admit", {resource: "0.5"}).err
    assert fix in said
    assert (GPU_MEMORY in said) == (resource == GPU)


@COMMANDS
@pytest.mark.parametrize(
    "name",
    ["nvidia.com/gpu-mem", "nvidia.com/gpu-memory", "nvidia.com/GPUmem", "nvida.com/gpumem", "gpumem"],
)
def test_a_misspelt_resource_is_told_the_name_that_fits(command, name):
    refused = asking(command, {name: 4096})
    meant = re.search(r"did you mean (\S+)\?", refused.out + refused.err)[1]
    assert (refused.code > 0, meant, asking(command, {meant: 4096}).code) == (True, GPU_MEMORY, 0)


def test_a_misspelt_size_in_bytes_is_corrected_in_one_step():
    assert f"did you mean {GPU_MEMORY}: 4096?" in asking("explain", {"nvidia.com/gpu-mem": "4Gi"}).out
    assert "did you mean memory?" in refusal(
        "admit", "--demo", "-f-", stdin=text(pod("p", limits={"mem": 1}))
    )


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *(
            (each, GPU)
            for each in ("nvidia.com/gpus", "nvidia.com/GPU", "nvidia.io/gpu", "nvidia/gpu", "gpu")
        ),
        *((each, GPU_CORES) for each in ("nvidia.com/gpu-cores", "nvidia.com/gpucore", "nvidia.com/cores")),
        ("nvidia.com/gpu-memory-percent", f"{GPU_MEMORY}-percentage"),
        ("amd.com/gpus", "amd.com/gpu"),
        *((each, "") for each in ("aliyun.com/gpu-mem", "nvidia.com/mig-1g.5gb", "nvidia.com/hostdev", GPU)),
    ],
)
def test_only_a_near_miss_gets_a_suggestion(name, meant):
    assert meant_resource(name) == meant


def test_the_webhook_warns_unless_a_node_has_the_resource():
    def warnings(*nodes):
        manifest = pod("p", limits={"nvidia.com/vgpu": 1})
        return asyncio.run(World(*nodes).runtime.webhook.review(manifest, "default")).warnings

    assert warnings(node("n")) == (f"no node has nvidia.com/vgpu; did you mean {GPU}?",)
    assert warnings(node("n", allocatable={"nvidia.com/vgpu": "4"})) == ()


WHOLE = pod("whole", gpus=1, nodeName="n", annotations=allocation("n", "GPU-n-0,NVIDIA,16384,100:;"))
PART = placed_pod("part", "n", "GPU-n-0", 1000)


@pytest.mark.parametrize(
    ("cards", "neighbour", "limits", "advised"),
    [
        (1, PART, {}, True),
        (1, WHOLE, {}, False),
        (2, PART, {GPU: 2}, False),
        (1, PART, {f"{GPU_MEMORY}-percentage": 100}, False),
        (1, PART, {GPU_CORES: 100}, False),
    ],
)
def test_a_share_is_advised_only_to_a_pod_that_forgot_one_and_would_get_it(
    tmp_path, cards, neighbour, limits, advised
):
    source = "--snapshot", write(tmp_path / "s.yaml", node("n", [16384] * cards), neighbour)
    refused = asking("explain", limits, source)
    assert (refused.code, GPU_MEMORY in refused.out) == (1, advised)
    if advised:
        size = re.search(rf"set {GPU_MEMORY} to (\d+)", refused.out)[1]
        assert asking("explain", {GPU_MEMORY: size}, source).code == 0
