"""The stand-in for the kubelet, speaking the device plugin API to a real plugin on one node."""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.e2e.builders import REGISTER
from tests.e2e.kubelet import Device, Grant, Kubelet, RefusedError, annotations_of
from tests.e2e.processes import TIMEOUT, wait_until
from tests.real_plugin.sandbox import Sandbox
from tests.real_plugin.wire import decode, encode

_SERVICE = "/v1beta1.DevicePlugin"


class RealPlugin(Kubelet):
    """It has the methods of the stand-in for the plugin. The node must exist, and `restart` starts it."""

    def __init__(self, control_plane, sandbox: Sandbox, log_folder: Path) -> None:
        self._sandbox = sandbox
        self._log_folder = log_folder
        self._process = self._channel = None
        self._healthy: list[str] = []
        self._registrations: queue.Queue[bytes] = queue.Queue()
        register = {"Register": grpc.unary_unary_rpc_method_handler(self._register)}
        service = grpc.method_handlers_generic_handler("v1beta1.Registration", register)
        self._server = grpc.server(ThreadPoolExecutor(1), [service])
        self._server.add_insecure_port(f"unix:{sandbox.sockets}/kubelet.sock")
        self._server.start()
        super().__init__(control_plane)

    def crash(self, node: str) -> None:
        self._healthy = []
        self._end_plugin()

    def report_crash(self, node: str) -> None:
        self._run(self._advertise(node, 0))

    def restart(self, node: str) -> None:
        self._process = self._sandbox.start(self._log_folder)
        wait_until(lambda: not self._registrations.empty(), "the plugin to register with the kubelet")
        endpoint = decode(self._registrations.get())[2][0].decode()
        self._channel = grpc.insecure_channel(
            f"unix:{self._sandbox.sockets / endpoint}",
            [("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0)],
        )
        self._has_preferences = bool(self._ask("GetDevicePluginOptions", b"")[2])
        self._listing = self._channel.unary_stream(f"{_SERVICE}/ListAndWatch")(b"")
        devices = map(decode, decode(next(self._listing))[1])
        self._healthy = [each[1][0].decode() for each in devices if each[2] == [b"Healthy"]]
        wait_until(lambda: REGISTER in annotations_of(self._plane.api.get("Node", node)), "the node's cards")
        self._run(self._advertise(node, len(self._healthy)))

    def close(self) -> None:
        self._end_plugin()
        self._server.stop(0).wait()
        super().close()

    def _register(self, request: bytes, _) -> bytes:
        self._registrations.put(request)
        return b""

    def _end_plugin(self) -> None:
        if self._process is not None:
            self._process.kill()
        if self._channel is not None:
            self._channel.close()
        self._process = self._channel = None

    async def _allocate(self, node: str, count: int, reused: list[str], taken: set[str]) -> Grant:
        if not self._healthy:
            raise RefusedError(
                f"no healthy devices present; cannot allocate unhealthy devices {self._resource}"
            )
        free = [each for each in self._healthy if each not in taken]
        try:
            ids = await asyncio.to_thread(self._choose, count, reused, free)
            reply = await asyncio.to_thread(self._ask, "Allocate", encode((1, encode(*_repeated(1, ids)))))
        except grpc.RpcError as error:
            raise RefusedError(error.details()) from None
        entries = map(decode, decode(reply[1][0])[1])
        return Grant(ids, _devices({each[1][0].decode(): b"".join(each[2]).decode() for each in entries}))

    def _choose(self, count: int, reused: list[str], free: list[str]) -> list[str]:
        preferred = []
        if len(reused) < count and self._has_preferences:
            request = encode(*_repeated(1, reused + free), *_repeated(2, reused), (3, count))
            for answer in self._ask("GetPreferredAllocation", encode((1, request)))[1]:
                preferred += [each.decode() for each in decode(answer)[1]]
        return list(dict.fromkeys(reused + preferred + free))[:count]

    def _ask(self, method: str, request: bytes) -> dict[int, list]:
        return decode(self._channel.unary_unary(f"{_SERVICE}/{method}")(request, timeout=TIMEOUT))


def _repeated(number: int, values: list[str]) -> list[tuple[int, str]]:
    return [(number, each) for each in values]


def _devices(environment: dict[str, str]) -> list[Device]:
    """The cards and limits that a container with this environment would have."""
    if environment["NVIDIA_VISIBLE_DEVICES"].startswith("MIG-"):
        # The hardware limits an instance, so the plugin sets no limits.
        return [Device(uuid, "NVIDIA", 0, 0) for uuid in environment["NVIDIA_VISIBLE_DEVICES"].split(",")]
    cores = int(environment["CUDA_DEVICE_SM_LIMIT"])
    return [
        Device(uuid, "NVIDIA", int(environment[f"CUDA_DEVICE_MEMORY_LIMIT_{at}"].removesuffix("m")), cores)
        for at, uuid in enumerate(environment["NVIDIA_VISIBLE_DEVICES"].split(","))
    ]
