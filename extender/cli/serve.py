"""`fastfit serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from extender.cli import options
from extender.model.errors import InvalidInputError

if TYPE_CHECKING:
    from extender.settings import Settings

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
    listen: Annotated[
        str | None,
        Option(help="On loopback. Default: 127.0.0.1:8888. Port 0 picks a free port.", metavar="HOST:PORT"),
    ] = None,
    tls_listen: Annotated[
        str | None, Option(help="Also serve HTTPS, which checks credentials.", metavar="HOST:PORT")
    ] = None,
    cert_dir: Annotated[str | None, Option(help="Holds tls.crt, tls.key and ca.crt.", metavar="PATH")] = None,
    log_format: Annotated[str | None, Option(help="text or json.", metavar="FORMAT")] = None,
    config: options.Config = None,
) -> None:
    """Serve the extender and its API."""
    import uvloop

    from extender.files.configuration import load_settings
    from extender.runtime.sources import DEMO
    from extender.server.logs import set_up_logging

    if len([each for each in (demo, snapshot, kubeconfig or context) if each]) > 1:
        raise InvalidInputError("give only one of --demo, --snapshot and --kubeconfig")
    flags = {
        "--listen": ("server.listen", listen),
        "--tls-listen": ("server.tlsListen", tls_listen),
        "--cert-dir": ("server.certDir", cert_dir),
        "--log-format": ("server.logFormat", log_format),
    }
    settings = load_settings(config, flags)
    set_up_logging(settings.server)
    try:
        uvloop.run(_serve(settings, demo, DEMO if demo else snapshot, kubeconfig, context))
    except KeyboardInterrupt:
        return


async def _serve(
    settings: "Settings", demo: bool, snapshot: Path | None, kubeconfig: Path | None, context: str | None
) -> None:
    import logging

    from extender.runtime.runtime import Runtime
    from extender.runtime.sources import open_cluster
    from extender.server import serve as server

    def announce(url: str, tls_url: str) -> None:
        line = f"fastfit is listening on {url}" + (f" and {tls_url}" if tls_url else "")
        if settings.server.log_format == "json":
            logging.getLogger(__name__).info("%s", line)
        else:
            print(line + ("\n" + _TRY.format(url=url) if demo else ""), flush=True)

    cluster = await open_cluster(snapshot, kubeconfig, context)
    try:
        await server.serve(Runtime(cluster, settings), announce)
    finally:
        await cluster.close()
