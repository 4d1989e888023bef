import json

import pytest
import yaml
from typer.testing import CliRunner

from extender.cli.main import make_command
from extender.devices.hami.settings import import_settings
from extender.files.configuration import load_settings
from extender.model.errors import InvalidInputError

NVIDIA = {
    "resourceCountName": "example.com/vgpu",
    "resourceMemoryName": "example.com/mem",
    "overwriteEnv": True,
    "defaultMemory": 4000,
    "defaultCores": 0,
    "defaultGPUNum": 1,
    "memoryFactor": 1,
    "deviceSplitCount": 10,
    "gpuCorePolicy": "force",
    "runtimeClassName": "",
}
CONFIG_MAP = {
    "kind": "ConfigMap",
    "data": {"device-config.yaml": yaml.safe_dump({"nvidia": NVIDIA, "amd": {}})},
}


def deployment(*command):
    return {"kind": "Deployment", "spec": {"template": {"spec": {"containers": [{"command": command}]}}}}


def test_the_command_prints_a_settings_file(tmp_path):
    scheduler = deployment("scheduler", "--node-scheduler-policy=spread", "--gpu-scheduler-policy", "binpack")
    listed = yaml.safe_dump({"kind": "List", "items": [CONFIG_MAP, scheduler]})
    done = CliRunner().invoke(make_command(), ["import-hami", "-"], input=listed)
    assert (done.exit_code, done.stderr) == (0, "")
    (tmp_path / "settings.yaml").write_text(done.stdout)
    settings = load_settings(tmp_path / "settings.yaml")
    gpu, webhook = settings.gpu, settings.webhook
    assert (gpu.resources.count, gpu.resources.memory) == ("example.com/vgpu", "example.com/mem")
    assert (gpu.default_memory, gpu.node_policy, gpu.card_policy) == (4000, "spread", "binpack")
    assert (webhook.hide_cards, webhook.core_policy, webhook.runtime_class_name) == (True, "force", None)


@pytest.mark.parametrize("source", [CONFIG_MAP, {"nvidia": NVIDIA}])
def test_hamis_default_policies_are_written_out(source):
    settings, notes = import_settings([source])
    assert (settings["gpu"]["nodePolicy"], settings["gpu"]["cardPolicy"]) == ("binpack", "spread")
    assert len(notes) == 2


def test_what_does_not_carry_over_is_noted():
    scheduler = deployment("--node-scheduler-policy=binpack", "--gpu-scheduler-policy=numa")
    count, policy = import_settings([{"nvidia": NVIDIA | {"defaultGPUNum": 0}}, scheduler]).notes
    assert "defaultGPUNum is 0" in count
    assert "'numa' is not supported, so gpu.cardPolicy is spread" in policy


@pytest.mark.parametrize(
    ("documents", "complaint"),
    [
        ([], "found 0"),
        (["text", {"kind": "ConfigMap", "data": None}], "found 0"),
        ([CONFIG_MAP, CONFIG_MAP], "found 2"),
        ([{"nvidia": {"defaultCores": 500}}], "defaultCores"),
    ],
)
def test_bad_input(documents, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        import_settings(documents)


@pytest.mark.parametrize("enabled", [True, False])
def test_preferred_allocation_on_any_node_is_carried_over(enabled):
    nodes = [{"name": "a"}, {"name": "b", "enablegetpreferredallocation": enabled}]
    plugin = {"kind": "ConfigMap", "data": {"config.json": json.dumps({"nodeconfig": nodes})}}
    unrelated = {"kind": "ConfigMap", "data": {"config.json": "// not JSON"}}
    gpu = import_settings([CONFIG_MAP, plugin, unrelated]).settings["gpu"]
    assert gpu.get("preferredAllocation", False) == enabled
