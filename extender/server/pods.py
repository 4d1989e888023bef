"""Routes about one pod: explain, and the mutating webhook."""

from extender.gpu.webhook_rules import PATH
from extender.model.decoding import tidy
from extender.runtime.runtime import Runtime
from extender.server.admission_review import Review, Ruling, webhook
from extender.server.json_patch import json_patch


async def review_pod(runtime: Runtime, review: Review) -> Ruling:
    # A pod's scheduler and resources can be set only at creation.
    if review.operation != "CREATE" or review.sub_resource or review.kind.kind not in ("Pod", ""):
        return Ruling()
    if review.object is None:
        return Ruling(refusal="the AdmissionReview has no request.object")
    mutation = await runtime.webhook.review(review.object, review.namespace or "default")
    return Ruling(patch=tuple(json_patch(tidy(review.object), mutation.pod)), warnings=mutation.warnings)


ROUTES = [webhook(PATH, review_pod)]
