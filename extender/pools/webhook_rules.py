"""The entries of a ValidatingWebhookConfiguration that send pools and claims to their guards."""

from collections.abc import Callable

from extender.cluster.kinds import CLAIM, POOL

POOL_PATH = "/webhooks/resourcepools"
CLAIM_PATH = "/webhooks/resourcepoolclaims"


def pool_webhooks(client_config: Callable[[str], object]) -> list[dict[str, object]]:
    """`client_config` is given a path. They fail open, because the controller applies the same rules."""
    return [
        {
            "name": f"{kind.plural}.{kind.group}",
            "clientConfig": client_config(path),
            "rules": [
                {
                    "apiGroups": [kind.group],
                    "apiVersions": [kind.api_version.rpartition("/")[2]],
                    "resources": [kind.plural],
                    "operations": operations,
                }
            ],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 5,
        }
        for kind, path, operations in (
            (POOL, POOL_PATH, ["CREATE", "UPDATE"]),
            (CLAIM, CLAIM_PATH, ["CREATE", "UPDATE", "DELETE"]),
        )
    ]
