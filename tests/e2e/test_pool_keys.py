"""Which keys of a pool hold a team to a number of cards, on the real control plane."""

import pytest
import yaml

from tests.e2e import test_pools
from tests.e2e.api import ApiFailure
from tests.e2e.builders import GPU, namespace, pod
from tests.e2e.pool_site import Site
from tests.e2e.processes import ROOT, wait_until
from tests.e2e.test_pools import ALLOCATED
from tests.pools.support import condition

rig = test_pools.rig


def test_the_manuals_example_holds_a_team_to_two_cards(rig):
    api = rig.api
    for each in yaml.safe_load_all((ROOT / "manifests/examples/pool-cards.yaml").read_text()):
        api.create(each)
    api.create(namespace("team-b", {"pool": "cards"}))

    def refusal(team, **asks):
        try:
            api.request(
                "POST", f"/api/v1/namespaces/{team}/pods", pod("more", namespace=team, **asks), dryRun="All"
            )
        except ApiFailure as failure:
            return str(failure)
        return ""

    # Admission reads quotas from a cache, which must catch up.
    wait_until(lambda: f"limited: requests.{GPU}=2" in refusal("team-a", gpus=3), "the claim's quota")
    wait_until(lambda: f"limited: requests.{GPU}=0" in refusal("team-b", gpus=1), "no cards without a claim")
    api.create(pod("whole", gpus=1, namespace="team-a"))
    api.create(pod("small-share", 1024, namespace="team-a"))
    wait_until(lambda: f"used: requests.{GPU}=2" in refusal("team-a", gpus=1), "a third card to be refused")
    assert not condition(api.get("ResourcePool", "cards"), "Enforced")


@pytest.mark.parametrize("key", [f"limits.{GPU}", GPU])
def test_a_key_that_caps_nobody_is_handed_out_with_a_warning(rig, key):
    site = Site(rig, {key: "4"})
    site.claim("a/x", {key: "1"}, ALLOCATED)
    site.until_quota("a", {key: "1"})
    assert site.until("a/x", "UnenforcedKey", "Enforced")["message"].endswith(f"write requests.{GPU}")
    assert condition(site.pool(), "Enforced")["status"] == "False"
    # The warning is true.
    assert rig.api.create(pod("greedy", gpus=8, namespace=site.at("a")))["metadata"]["uid"]
