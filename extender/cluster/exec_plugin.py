"""Runs a kubeconfig's credential plugin as kubectl does. The client library's way tells it no cluster."""

import asyncio
import base64
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

import msgspec
from msgspec import Struct

from extender.cluster.kubeconfig import Exec, Server
from extender.model.errors import InvalidInputError

_UNATTENDED_SECONDS = 60.0
_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Reply(Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_plugin(plugin: Exec, cluster: Server) -> Issued:
    interactive = plugin.interactive_mode != "Never" and _is_terminal(sys.stdin)
    if plugin.interactive_mode == "Always" and not interactive:
        raise _failed("it has `interactiveMode: Always`, and standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = os.environ | {each.name: each.value for each in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        reply = msgspec.json.decode(await _output(plugin, environment, interactive), type=_Reply)
    except msgspec.DecodeError as error:
        raise _failed(f"it printed no ExecCredential: {error}") from None
    if reply.api_version != plugin.api_version:
        raise _failed(f"it answered in {reply.api_version}, not {plugin.api_version}")
    issued = reply.status
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise _failed("it gave neither a token nor a certificate with its key")
    return issued


async def _output(plugin: Exec, environment: dict[str, str], interactive: bool) -> bytes:
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment,
            # Otherwise it could swallow a manifest that is piped to fastfit.
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            # A person must see its prompts and sign-in codes.
            stderr=None if _is_terminal(sys.stderr) else PIPE,
        )
    except OSError as error:
        raise _failed(f"{plugin.command}: {error.strerror}. {plugin.install_hint}") from None
    try:
        async with asyncio.timeout(None if interactive else _UNATTENDED_SECONDS):
            output, complaint = await process.communicate()
    except TimeoutError:
        raise _failed(f"no answer in {_UNATTENDED_SECONDS:.0f} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise _failed(f"it exited with {process.returncode}. {(complaint or b'').decode(errors='replace')}")
    return output


def _cluster_info(cluster: Server) -> dict[str, Any]:
    info: dict[str, Any] = msgspec.to_builtins(cluster)
    info.pop("extensions", None)
    if path := info.pop("certificate-authority", None):
        info.setdefault("certificate-authority-data", base64.b64encode(Path(path).read_bytes()).decode())
    info["config"] = next(
        (each.get("extension") for each in cluster.extensions if each.get("name") == _EXTENSION), None
    )
    return info


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _failed(cause: str) -> InvalidInputError:
    cause = " ".join(cause.split())[:500].rstrip(".")
    return InvalidInputError(
        f"the credential plugin failed: {cause}; check that it is installed and that you are logged in"
    )
