"""`fastfit scheduler-config`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli import options
from extender.model.errors import InvalidInputError


def scheduler_config(
    url: Annotated[str, Option(help="Where kube-scheduler reaches fastfit.")] = "http://127.0.0.1:8888",
    kubeconfig: Annotated[
        Path | None,
        Option(help="The kubeconfig for kube-scheduler, if it runs outside a pod.", metavar="PATH"),
    ] = None,
    merge: Annotated[
        Path | None, Option(help="Add fastfit to this configuration of your own.", metavar="FILE")
    ] = None,
    config: options.Config = None,
) -> None:
    """Print a KubeSchedulerConfiguration that uses fastfit."""
    import json

    import yaml

    from extender.runtime.configuration import load_settings, read_one_document
    from extender.scheduling import profile

    settings = load_settings(config)
    url = profile.checked_url(url)
    credentials = str(kubeconfig.absolute()) if kubeconfig else None
    if merge is None:
        result = profile.own_config(url, settings, credentials)
    else:
        theirs = read_one_document(merge)
        try:
            result = profile.merged_config(theirs, url, settings, credentials)
            overwritten = profile.overwritten_resources(result)
        except InvalidInputError as error:
            raise InvalidInputError(f"{merge}: {error}") from None
        for name in overwritten:
            print(
                f"warning: kube-scheduler will stop ignoring {name}, because an extender's "
                "ignoredByScheduler replaces ignoredResources; use ignoredResourceGroups for it",
                file=sys.stderr,
            )
    # The round trip unshares blocks, which YAML would otherwise write as anchors.
    print(yaml.safe_dump(json.loads(json.dumps(result)), sort_keys=False), end="")
