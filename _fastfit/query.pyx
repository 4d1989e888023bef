"""One pod's demands, in the kernel's terms."""

from libc.stdint cimport INT64_MAX

from _fastfit.codes cimport Policy
from _fastfit.rules cimport Rules


cdef class Query:
    """See query.pyi for the arguments."""

    def __cinit__(
        self,
        tuple resources not None,
        Rules rules not None,
        *,
        tuple ports not None = (),
        tuple asks not None = (),
        tuple heirs not None = (),
        bint must_inherit=False,
        allows_model=None,
        frozenset allowed_ids=None,
        frozenset denied_ids=None,
        bint same_numa=False,
        int node_policy=Policy.BINPACK,
        int card_policy=Policy.SPREAD,
        bint by_links=False,
        bint mutex=False,
        bint metered=False,
        bint names_mig=False,
        bint promised=False,
        tuple instances not None = (),
        memory_quota=None,
        cores_quota=None,
        tuple outside_quota not None = (),
    ):
        self.resources = resources
        self.rules = rules
        self.ports = ports
        self.asks = asks
        self.heirs = heirs
        self.must_inherit = must_inherit
        self.allows_model = allows_model
        self.allowed_ids = allowed_ids
        self.denied_ids = denied_ids
        self.same_numa = same_numa
        self.node_policy = node_policy
        self.card_policy = card_policy
        self.by_links = by_links
        self.mutex = mutex
        self.metered = metered
        self.names_mig = names_mig
        self.promised = promised
        if instances and len(instances) != len(asks):
            raise ValueError("the promised instances do not match the asks")
        self.instances = instances
        self.memory_quota = INT64_MAX if memory_quota is None else max(memory_quota, 0)
        self.cores_quota = INT64_MAX if cores_quota is None else max(cores_quota, 0)
        self.outside_quota = outside_quota
        for name, amount, _ in resources:
            if name == "cpu":
                self.host_cpu = amount
            elif name == "memory":
                self.host_memory = amount

    cdef bint allows_id(self, str card_id) except -1:
        if self.denied_ids is not None and card_id in self.denied_ids:
            return False
        return self.allowed_ids is None or card_id in self.allowed_ids
