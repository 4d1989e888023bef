"""Follows the two kinds of PodGroup, and tells each gang what its group says."""

import math
from functools import partial
from typing import Literal

from msgspec import structs

from extender.cluster.cache import Cache
from extender.cluster.kinds import POD_GROUP, VOLCANO_POD_GROUP, Kind
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.membership import Format, read_topology
from extender.model.pod_groups import PodGroup
from extender.queue.gangs.gang import Gang, GangKey
from extender.queue.gangs.gangs import Gangs

KINDS: dict[Format, Kind] = {"scheduler-plugins": POD_GROUP, "volcano": VOLCANO_POD_GROUP}
# A group may be made after its pods. One that never comes must not keep them waiting for ever.
GROUP_SECONDS = 60

_State = Literal["listing", "followed", "unavailable"]


class PodGroups:
    def __init__(self, core: Core, gangs: Gangs) -> None:
        self.caches = {form: Cache(PodGroup) for form in KINDS}
        self._core = core
        self._gangs = gangs
        self._informers = {form: core.follow(KINDS[form], self.caches[form]) for form in KINDS}
        self._states = {form: self._state(form) for form in KINDS}
        # Gangs whose group does not exist, and since when.
        self._awaited: dict[Gang, float] = {}
        for form, cache in self.caches.items():
            cache.on_change.append(partial(self._note_group, form))
        core.optional.update(KINDS.values())
        core.gate.ready_when.append(self._why_not_listed)
        core.scheduler.prefilters.insert(0, self._prefilter)
        gangs.on_review.append(self._describe)

    def get(self, key: GangKey) -> PodGroup | None:
        if key.format not in KINDS or key.format in self.unavailable():
            return None
        return self.caches[key.format].get(key.namespace, key.name)

    def unavailable(self) -> list[Format]:
        """Those whose kind is not installed, or may not be read. Their members are single pods."""
        return [form for form in KINDS if self._state(form) == "unavailable"]

    def tend(self) -> None:
        self._note_states()
        now = self._core.clock()
        for gang, since in list(self._awaited.items()):
            if not gang.loose and now - since >= GROUP_SECONDS:
                self._gangs.review(gang)

    def _state(self, form: Format) -> _State:
        informer = self._informers[form]
        # A snapshot does not say which kinds are installed.
        installed = self._core.cluster.live or bool(self.caches[form].objects)
        if informer.absent or informer.forbidden or not installed:
            return "unavailable"
        return "followed" if informer.synced else "listing"

    def _note_states(self) -> None:
        for form in KINDS:
            if (state := self._state(form)) != self._states[form]:
                self._states[form] = state
                for gang in [each for each in self._gangs.all.values() if each.key.format == form]:
                    self._gangs.review(gang)

    def _why_not_listed(self) -> str:
        """A gang in mid-start must be known before any pod is placed. A list that fails delays no others."""
        if all(each.lag < math.inf or each.problem for each in self._informers.values()):
            return ""
        return "fastfit is not ready: still listing podgroups"

    def _prefilter(self, pod: PodRecord) -> PodRecord:
        if pod.gang is None or pod.gang.format not in KINDS:
            return pod
        self._note_states()
        return structs.replace(pod, gang=None) if pod.gang.format in self.unavailable() else pod

    def _note_group(self, form: Format, old: PodGroup | None, new: PodGroup | None) -> None:
        if old and new and (old.spec, old.metadata.annotations) == (new.spec, new.metadata.annotations):
            return
        group = new or old
        assert group is not None
        if gang := self._gangs.all.get(GangKey(group.metadata.namespace, form, group.metadata.name)):
            self._gangs.review(gang)

    def _describe(self, gang: Gang) -> None:
        if gang.key.format not in KINDS:
            return
        gang.group, state = self.get(gang.key), self._state(gang.key.format)
        gang.loose = state == "unavailable"
        if gang.group is not None:
            gang.group_topology = read_topology(gang.group.metadata.annotations)
        if gang.group is None and state == "followed" and (gang.waiting or gang.bound):
            now = self._core.clock()
            gang.loose = now - self._awaited.setdefault(gang, now) >= GROUP_SECONDS
        else:
            self._awaited.pop(gang, None)
