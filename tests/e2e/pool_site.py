"""One test's pool on the real control plane, and the questions that tests ask of it."""

from itertools import count

from tests.e2e.api import ApiFailure
from tests.e2e.builders import namespace, pod
from tests.e2e.processes import wait_until
from tests.pools import support
from tests.pools.support import CPU, condition

_numbers = count()


class Site:
    """A pool and its namespaces a, b and c. A claim is written "a/x"."""

    def __init__(self, rig, hard, **options):
        self.api, self.name = rig.api, f"pool{next(_numbers)}"
        for team in "abc":
            self.api.create(namespace(self.at(team), {"pool": self.name}))
        self.api.create(support.pool(hard, self.name, **options))

    def at(self, team):
        return f"{self.name}-{team}"

    def claim(self, name, wants, expect, **metadata):
        self.api.create(support.claim(self.at(name), wants, self.name, **metadata))
        self.until(name, expect)

    def get(self, name):
        return self.api.get("ResourcePoolClaim", name[2:], self.at(name[0]))

    def edit(self, name, body):
        self.api.patch("ResourcePoolClaim", name[2:], body, self.at(name[0]))

    def resize(self, name, wants):
        self.edit(name, {"spec": {"claim": wants}})

    def delete(self, name):
        self.api.delete("ResourcePoolClaim", name[2:], self.at(name[0]))

    def pool(self):
        return self.api.get("ResourcePool", self.name)

    def edit_pool(self, **spec):
        self.api.patch("ResourcePool", self.name, {"spec": spec})

    def quota(self, team):
        return self.api.get("ResourceQuota", f"fastfit-pool-{self.name}", self.at(team))

    def run(self, team, name, cpu):
        self.api.create(pod(name, cpu=cpu, namespace=self.at(team)))

    def refusal(self, team, cpu):
        """Why such a pod would be refused, or ""."""
        path, probe = (
            f"/api/v1/namespaces/{self.at(team)}/pods",
            pod("probe", cpu=cpu, namespace=self.at(team)),
        )
        try:
            self.api.request("POST", path, probe, dryRun="All")
        except ApiFailure as failure:
            return str(failure)
        return ""

    def use(self, name, cpu):
        """Put a claim in use with the pod `web`. Admission reads quotas from a cache, which must catch up."""
        limit = f"limited: {CPU}={self.get(name)['spec']['claim'][CPU]}"
        wait_until(lambda: limit in self.refusal(name[0], "999"), "the quota to be enforced")
        self.run(name[0], "web", cpu)
        self.until(name, "InUse", "Bound")

    def until(self, name, reason, kind="Exhausted"):
        def reached():
            found = self.get(name)
            current = found.get("status", {}).get("observedGeneration") == found["metadata"]["generation"]
            return current and condition(found, kind).get("reason") == reason and condition(found, kind)

        return wait_until(reached, f"{name} to be {reason}")

    def until_used(self, resource, size):
        def used():
            return self.pool().get("status", {}).get("allocation", {}).get("used", {}).get(resource)

        wait_until(lambda: used() == size, f"{size} of {resource} to be used")

    def until_quota(self, team, hard):
        """Until it is enforced."""

        def reached():
            found = self.quota(team)
            return found and found["spec"].get("hard", {}) == found["status"].get("hard", {}) == hard

        wait_until(reached, f"the quota of {team} to be {hard}")
