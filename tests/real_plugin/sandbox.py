"""A root folder of its own for the plugin, whose socket, settings and scratch paths are fixed."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.e2e.plugin_cases import CARD_MIB
from tests.e2e.processes import Process, tool
from tests.mig import A100

# The plugin tells a card's id from a slot's by counting dashes, so these have the five of real ones.
_UUID_FORMAT = "GPU-00000000-0000-0000-0000-%012u"
CARDS = [_UUID_FORMAT % index for index in range(2)]

_DEVICE_CONFIG = {
    "nvidia": {
        "resourceCountName": "nvidia.com/gpu",
        "resourceMemoryName": "nvidia.com/gpumem",
        "resourceCoreName": "nvidia.com/gpucores",
        "deviceSplitCount": 10,
        "deviceMemoryScaling": 1,
        "deviceCoreScaling": 1,
        "libCudaLogLevel": "1",
        "migProfileAllowlist": [{"models": ["A100"], "profiles": [each["name"] for each in A100]}],
    }
}
# Runs in a private mount namespace, so the machine sees none of these mounts.
_ENTER = """
root=$1; shift
for folder in usr bin lib lib64 proc; do
    if [ -d /$folder ]; then mkdir -p "$root/$folder"; mount --rbind /$folder "$root/$folder"; fi
done
exec env -i "$(command -v chroot)" "$root" /usr/bin/env "$@"
"""


class Sandbox:
    def __init__(self, binary: Path, control_plane, node: str, preferred_allocation: bool, mig: bool) -> None:
        # Not under pytest's folder, since a socket's path must be short.
        self._root = Path(tempfile.mkdtemp(prefix="plugin-"))
        self._node = node
        self.sockets = self._root / "var/lib/kubelet/device-plugins"
        for folder in (self.sockets, *(self._root / name for name in ("tmp", "config", "hook", "driver"))):
            folder.mkdir(parents=True)
        shutil.copy(binary, self._root / "plugin")
        self._build_nvml(mig)
        self._write("device-config.yaml", _DEVICE_CONFIG)
        per_node = {"name": node, "enablegetpreferredallocation": preferred_allocation}
        if mig:
            per_node["operatingmode"] = "mig"
        self._write("config/config.json", {"nodeconfig": [per_node]})
        shutil.copy(control_plane.certificate, self._root / "ca.crt")
        kubeconfig = json.loads(control_plane.kubeconfig.read_text())
        kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = "/ca.crt"
        self._write("kubeconfig", kubeconfig)

    def start(self, log_folder: Path) -> Process:
        """Its environment is only what is listed here, so the one cluster that it can find is the test's."""
        environment = [f"NODE_NAME={self._node}", "KUBECONFIG=/kubeconfig", "HOOK_PATH=/hook"]
        plugin = [*environment, "LD_LIBRARY_PATH=/driver", "/plugin", "--config-file=/device-config.yaml"]
        private = [tool("unshare"), "--map-root-user", "--mount", "--propagation=private"]
        return Process("plugin", [*private, "sh", "-ec", _ENTER, "sh", self._root, *plugin], log_folder)

    def remove(self) -> None:
        shutil.rmtree(self._root)

    def _build_nvml(self, mig: bool) -> None:
        defined = [f"-DCARDS={len(CARDS)}", f'-DUUID_FORMAT="{_UUID_FORMAT}"']
        defined += [f"-DMIG={int(mig)}", f"-DCARD_MIB={40960 if mig else CARD_MIB}"]
        source, library = Path(__file__).with_name("mock_nvml.c"), self._root / "driver/libnvidia-ml.so.1"
        subprocess.run([tool("cc"), "-shared", "-fPIC", *defined, "-o", library, source], check=True)

    def _write(self, name: str, content: dict) -> None:
        (self._root / name).write_text(json.dumps(content))
