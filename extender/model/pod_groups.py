"""The PodGroups of scheduler-plugins and of Volcano. The fields that fastfit reads are spelt alike."""

from msgspec import field

from extender.model.objects import Metadata, Shaped
from extender.model.quantity import Quantity


class FieldManager(Shaped, frozen=True):
    manager: str = ""
    subresource: str = ""


class GroupMetadata(Metadata, frozen=True):
    managed_fields: tuple[FieldManager, ...] = ()


class GroupSpec(Shaped, frozen=True):
    min_member: int = 0
    min_task_member: dict[str, int] = field(default_factory=dict)
    min_resources: dict[str, Quantity] = field(default_factory=dict)
    schedule_timeout_seconds: int = 0


class GroupStatus(Shaped, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Shaped, frozen=True):
    metadata: GroupMetadata = field(default_factory=GroupMetadata)
    spec: GroupSpec = field(default_factory=GroupSpec)
    status: GroupStatus = GroupStatus()

    @property
    def size(self) -> int:
        return max(self.spec.min_member, 1)

    @property
    def roles(self) -> dict[str, int]:
        """The least number of each role. Volcano ignores them where they add up to more than `minMember`."""
        roles = {role: least for role, least in self.spec.min_task_member.items() if least > 0}
        return roles if sum(roles.values()) <= self.size else {}
