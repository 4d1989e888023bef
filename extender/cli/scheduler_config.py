"""`fastfit scheduler-config`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli import options
from extender.model.errors import InvalidInputError, naming

_VERSION_SECONDS = 3


def scheduler_config(
    url: Annotated[str, Option(help="Where kube-scheduler reaches fastfit.")] = "http://127.0.0.1:8888",
    kubeconfig: Annotated[
        Path | None,
        Option(help="The kubeconfig for kube-scheduler, if it runs outside a pod.", metavar="PATH"),
    ] = None,
    merge: Annotated[
        Path | None, Option(help="Add fastfit to this configuration of your own.", metavar="FILE")
    ] = None,
    kubernetes: Annotated[
        str | None,
        Option(
            help="kube-scheduler's version. Without it, --kubeconfig's cluster is asked.", metavar="VERSION"
        ),
    ] = None,
    config: options.Config = None,
) -> None:
    """Print a KubeSchedulerConfiguration that uses fastfit."""
    import asyncio
    import json

    import yaml

    from extender.files.configuration import load_settings, read_one_document
    from extender.scheduling import profile

    settings = load_settings(config)
    url = profile.checked_url(url)
    minor = None if kubernetes is None else profile.minor_version(kubernetes)
    credentials = str(kubeconfig.absolute()) if kubeconfig else None
    if merge is None:
        if minor is None and kubeconfig and kubeconfig.is_file():
            minor = asyncio.run(_clusters_minor(kubeconfig))
        result = profile.own_config(url, settings, credentials, minor or profile.OLDEST_MINOR)
    else:
        theirs = read_one_document(merge)
        with naming(merge):
            result = profile.merged_config(theirs, url, settings, credentials)
            overwritten = profile.overwritten_resources(result)
        for name in overwritten:
            print(
                f"warning: kube-scheduler will stop ignoring {name}, because an extender's "
                "ignoredByScheduler replaces ignoredResources; use ignoredResourceGroups for it",
                file=sys.stderr,
            )
    # The round trip unshares blocks, which YAML would otherwise write as anchors.
    print(yaml.safe_dump(json.loads(json.dumps(result)), sort_keys=False), end="")


async def _clusters_minor(kubeconfig: Path) -> int | None:
    import asyncio

    from extender.cluster.interface import ApiError
    from extender.cluster.live import connect
    from extender.scheduling.profile import minor_version

    try:
        cluster = await connect(kubeconfig)
        try:
            return minor_version(await asyncio.wait_for(cluster.version(), _VERSION_SECONDS))
        finally:
            await cluster.close()
    except (ApiError, InvalidInputError, TimeoutError) as error:
        print(
            f"warning: the cluster's version is unknown ({str(error) or 'no answer'}), so this suits any; "
            "give --kubernetes to tune it",
            file=sys.stderr,
        )
        return None
