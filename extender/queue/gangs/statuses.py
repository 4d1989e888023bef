"""Writes the status of PodGroups, where no other controller does."""

import logging
from collections import Counter
from functools import partial

from msgspec import structs

from extender.cluster.interface import ApiError
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.model.membership import Format
from extender.model.pod_groups import GroupStatus, PodGroup
from extender.queue.gangs.gang import Gang, GangKey, key_of
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.pod_groups import KINDS, PodGroups
from extender.queue.gangs.successes import find_finished
from extender.queue.rounds import Backlog

log = logging.getLogger(__name__)

# The API server names a field manager after the client.
_MANAGER = "fastfit"
_RETRY_SECONDS = 10
_FINAL = ("Finished", "Failed")


def coscheduling_status(size: int, pods: Counter[str]) -> GroupStatus:
    """`pods` are counted by phase. The phases are those that scheduler-plugins' controller would write."""
    running, succeeded, failed = pods["Running"], pods["Succeeded"], pods["Failed"]
    phase = "Scheduling"
    if pods.total() < size:
        phase = "Pending"
    elif succeeded >= size:
        phase = "Finished"
    elif failed and failed + running + succeeded >= size:
        phase = "Failed"
    elif running + succeeded >= size:
        phase = "Running"
    return GroupStatus(phase, running, succeeded, failed)


def volcano_status(size: int, pods: Counter[str]) -> GroupStatus:
    """It is never Pending, since an operator would then create no pods."""
    running, succeeded, failed = pods["Running"], pods["Succeeded"], pods["Failed"]
    phase = "Inqueue"
    if succeeded + failed == pods.total() and succeeded >= size:
        phase = "Completed"
    elif pods["Bound"] + running + succeeded >= size:
        phase = "Running"
    return GroupStatus(phase, running, succeeded, failed)


class Statuses:
    def __init__(self, core: Core, gangs: Gangs, groups: PodGroups) -> None:
        self._core = core
        self._gangs = gangs
        self._groups = groups
        self._formats: list[Format] = (
            list(KINDS) if core.settings.gangs.serve_volcano else ["scheduler-plugins"]
        )
        # The groups whose status may be out of date, each with the time of its next try.
        self._due: dict[GangKey, float] = {}
        self.backlog = Backlog(lambda: self._due)
        # Those whose pods are fastfit's, or were before they finished.
        self._ours: set[GangKey] = set()
        # By group, its finished pods by phase. The ledger drops those, so they are listed when one has left.
        self._finished: dict[GangKey, Counter[str]] = {}
        self._complaints: set[tuple[Format, int]] = set()
        for form in self._formats:
            groups.caches[form].on_change.append(partial(self._note_group, form))
            self._due |= {GangKey(space, form, name): 0 for space, name in groups.caches[form].objects}
        core.ledger.on_pod.append(self._note_pod)
        gangs.on_review.append(self._note_gang)

    async def write(self) -> None:
        """One round."""
        for key in [key for key, when in self._due.items() if when <= self._core.clock()]:
            if self._core.gate.why_not_granting():
                return
            self._due.pop(key, None)
            try:
                await self._write(key)
            except (ApiError, InvalidInputError) as error:
                self._due[key] = self._core.clock() + _RETRY_SECONDS
                self._complain(key, error)

    async def _write(self, key: GangKey) -> None:
        group = self._groups.get(key)
        if group is None or not self._is_ours_to_write(key, group):
            return
        pods = await self._count(key, group)
        volcano = key.format == "volcano"
        status = (volcano_status if volcano else coscheduling_status)(group.size, pods)
        if status == group.status:
            return
        # The version keeps this from overwriting another controller that has just begun to write.
        patch = {
            "metadata": {"resourceVersion": group.metadata.resource_version},
            "status": structs.asdict(status),
        }
        try:
            await self._core.cluster.patch(
                KINDS[key.format], key.namespace, key.name, patch, "" if volcano else "status"
            )
        except ApiError as error:
            # The watch will bring the change, and with it another try.
            if error.status not in (404, 409):
                raise

    def _is_ours_to_write(self, key: GangKey, group: PodGroup) -> bool:
        if key.format == "volcano":
            return True
        writers = {each.manager for each in group.metadata.managed_fields if each.subresource == "status"}
        if writers - {_MANAGER} or group.status.phase in _FINAL:
            return False
        return key in self._ours or _MANAGER in writers

    async def _count(self, key: GangKey, group: PodGroup) -> Counter[str]:
        # A group that is new and has had no pods is spared the list.
        if key not in self._finished and (group.status.phase or key in self._ours):
            # A pod that leaves during the list removes this entry again.
            finished = self._finished[key] = Counter()
            try:
                finished.update(pod.status.phase for pod in await find_finished(self._core.cluster, key))
            except BaseException:
                self._finished.pop(key, None)
                raise
            pods = finished.copy()
        else:
            pods = Counter(self._finished.get(key, ()))
        if gang := self._gangs.all.get(key):
            pods["Pending"] = len(gang.waiting)
            pods.update("Running" if pod.state.running else "Bound" for pod in gang.bound.values())
        return pods

    def _complain(self, key: GangKey, error: Exception) -> None:
        complaint = key.format, error.status if isinstance(error, ApiError) else 0
        if complaint not in self._complaints:
            self._complaints.add(complaint)
            log.warning("cannot write the status of PodGroup %s/%s: %s", key.namespace, key.name, error)

    def _mark_due(self, key: GangKey) -> None:
        self._due.setdefault(key, 0)
        self.backlog.notify()

    def _note_group(self, form: Format, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        assert group is not None
        key = GangKey(group.metadata.namespace, form, group.metadata.name)
        if new is None:
            self._ours.discard(key)
            self._finished.pop(key, None)
            self._due.pop(key, None)
        else:
            self._mark_due(key)
            if gang := self._gangs.all.get(key):
                self._note_gang(gang)

    def _note_gang(self, gang: Gang) -> None:
        if gang.ours and gang.group is not None and gang.key.format in self._formats:
            self._ours.add(gang.key)
            self._mark_due(gang.key)

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        pod = new or old
        key = key_of(pod) if pod else None
        if key is not None and key.format in self._formats and self._groups.get(key):
            self._mark_due(key)
            if new is None:
                self._finished.pop(key, None)
