"""`fastfit serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli import options
from extender.model.errors import InvalidInputError

_TRY = """
Ask where a pod that needs 10 GiB on one card fits:

  curl -s {url}/filter -H 'Content-Type: application/json' -d '{{
    "NodeNames": ["gpu-big", "gpu-mixed", "gpu-small", "cpu-only"],
    "Pod": {{"metadata": {{"name": "try"}}, "spec": {{"containers": [{{"name": "main",
      "resources": {{"limits": {{"nvidia.com/gpu": 1, "nvidia.com/gpumem": 10240}}}}}}]}}}}}}'

See every card:

  curl -s {url}/v1/nodes
"""


def serve(
    demo: options.Demo = False,
    snapshot: options.Snapshot = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    listen: Annotated[str, Option(help="Port 0 picks a free port.", metavar="HOST:PORT")] = "127.0.0.1:8888",
    config: options.Config = None,
) -> None:
    """Serve the extender and its API."""
    import logging

    import uvloop

    if sum(map(bool, (demo, snapshot, kubeconfig or context))) > 1:
        raise InvalidInputError("give only one of --demo, --snapshot and --kubeconfig")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    try:
        uvloop.run(_serve(demo, snapshot, kubeconfig, context, listen, config))
    except KeyboardInterrupt:
        return


async def _serve(
    demo: bool,
    snapshot: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    listen: str,
    config: Path | None,
) -> None:
    from extender.runtime.configuration import load_settings
    from extender.runtime.runtime import Runtime
    from extender.runtime.sources import DEMO, open_cluster
    from extender.server import serve as server
    from extender.server.app import make_app

    settings = load_settings(config)
    cluster = await open_cluster(DEMO if demo else snapshot, kubeconfig, context)
    try:
        runtime = Runtime(cluster, settings)
        with server.open_socket(listen) as listener:
            url = server.url_of(listener)
            print(
                f"fastfit is listening on {url}" + ("\n" + _TRY.format(url=url) if demo else ""), flush=True
            )
            await server.serve(runtime, make_app(runtime), listener)
    finally:
        await cluster.close()
