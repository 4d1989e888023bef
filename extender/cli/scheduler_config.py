"""`fastfit scheduler-config`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli import options
from extender.model.errors import InvalidInputError, naming

_VERSION_SECONDS = 3


def scheduler_config(
    url: Annotated[
        str, Option("--url", help="Where kube-scheduler reaches fastfit.", metavar="URL")
    ] = "http://127.0.0.1:8888",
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
    sample: Annotated[
        bool | None,
        Option(
            "--sample/--all-nodes",
            help="Have kube-scheduler filter a sample of the nodes for each pod, which is faster. "
            "That is the default once its version is known.",
        ),
    ] = None,
    config: options.Config = None,
    mig: Annotated[
        list[str] | None,
        Option(help="With --merge, a static MIG profile that pods ask for. Repeatable.", metavar="PROFILE"),
    ] = None,
) -> None:
    """Print a KubeSchedulerConfiguration that uses fastfit."""
    import asyncio

    from extender.cli.terminal import note, say_data
    from extender.devices.static_mig import resource_of
    from extender.files.configuration import load_settings, read_one_document
    from extender.scheduling import profile

    settings = load_settings(config)
    url = profile.checked_url(url)
    minor = None if kubernetes is None else profile.minor_version(kubernetes)
    instances = [resource_of(each) for each in mig or ()]
    credentials = str(kubeconfig.absolute()) if kubeconfig else None
    if merge is None:
        if minor is None and kubeconfig and kubeconfig.is_file():
            minor = asyncio.run(_clusters_minor(kubeconfig))
        sample = minor is not None if sample is None else sample
        result = profile.own_config(url, settings, credentials, minor or profile.OLDEST_MINOR, sample)
    elif sample:
        raise InvalidInputError("--sample needs a kube-scheduler of fastfit's own, so leave out --merge")
    else:
        theirs = read_one_document(merge)
        with naming(merge):
            result = profile.merged_config(theirs, url, settings, credentials, instances)
            overwritten = profile.overwritten_resources(result)
        for name in overwritten:
            note(
                f"kube-scheduler will stop ignoring {name}, because an extender's "
                "ignoredByScheduler replaces ignoredResources; use ignoredResourceGroups for it",
                "warning",
            )
    say_data(result, "yaml")


async def _clusters_minor(kubeconfig: Path) -> int | None:
    import asyncio

    from extender.cli.terminal import note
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
        cause = str(error) or "no answer"
        note(
            f"the cluster's version is unknown ({cause}), so this suits any; give --kubernetes to tune it",
            "warning",
        )
        return None
