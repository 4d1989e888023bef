"""Reads a request for admission, and checks what can be checked without a cluster."""

import hashlib
import re
from dataclasses import dataclass

import msgspec

from extender.apps.manifests.reader import Manifests, check_size, read_manifests
from extender.apps.messages import (
    AdmitApp,
)
from extender.apps.resource import (
    Key,
)
from extender.cluster.leftovers import free_later
from extender.cluster.pacing import Pacer
from extender.devices.cards import MAX_MEMORY_MIB
from extender.model.errors import InvalidInputError, TooLargeError, quoted
from extender.model.quantity import MIB
from extender.settings.apps import AppSettings


@dataclass(frozen=True, slots=True)
class Application:
    """A request that has been read and found sound."""

    request: AdmitApp
    manifests: Manifests
    # Equal for requests that ask for the same pods. Empty for one that is never asked twice.
    digest: str = ""

    @property
    def key(self) -> Key:
        return self.request.namespace, self.request.name

    @property
    def namespaces(self) -> list[str]:
        """Those that it has workloads in."""
        others = [each.member.namespace for each in self.manifests.workloads]
        return list(dict.fromkeys([self.key[0], *others]))


async def read_application(request: AdmitApp, settings: AppSettings) -> Application:
    requirement, most_seconds = request.requirement, settings.max_reservation_seconds
    if not request.manifests and requirement is None:
        raise InvalidInputError("give `requirement`, `manifests` or both")
    if requirement is not None:
        if requirement.amounts()["gpu"] > MAX_MEMORY_MIB * MIB:
            raise InvalidInputError(
                f"requirement.gpu: {quoted(requirement.gpu)} is more than any one card has"
            )
        if not re.fullmatch(r"([a-z0-9][-a-z0-9.]{0,252}/\w[-\w.]{0,62})?", requirement.gpu_type, re.ASCII):
            raise InvalidInputError(
                f"requirement.gpuType: write {quoted(requirement.gpu_type)} like amd.com/gpu"
            )
    if request.shared_server and request.shared_server.namespace == request.namespace:
        raise InvalidInputError(
            "sharedServer.namespace: a shared server is in another namespace than its app"
        )
    if (request.reserve_seconds or 0) > most_seconds:
        raise TooLargeError(f"reserveSeconds: a reservation lasts {most_seconds} seconds at most")
    manifests = await read_manifests(
        request.manifests or (), request.namespace, request.skip, Pacer(), settings.kinds
    )
    free_later([each.template for each in manifests.workloads])
    check_size(free_later(manifests.workloads))
    encode = msgspec.json.Encoder(order="deterministic").encode
    try:
        # One at a time, since nothing else runs during a call to the encoder.
        workloads = [msgspec.Raw(encode((each.member, each.template))) for each in manifests.workloads]
        # Their pods depend on runtimes that are yet to be read from the cluster.
        sources = [each.source.obj for each in manifests.expansions if each.source.runtime_kinds]
        digest = hashlib.sha256(encode([requirement, workloads, *sources])).hexdigest()[:32]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"manifests: not JSON data: {error}") from None
    return Application(request, manifests, digest)
