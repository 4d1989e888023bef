"""`fastfit remove-finalizers`."""

from pathlib import Path

from extender.cli import options
from extender.model.errors import InvalidInputError


def remove_finalizers(kubeconfig: options.Kubeconfig = None, context: options.Context = None) -> None:
    """Prepare to uninstall: let pools be deleted, and nodes be scaled down, once fastfit is gone."""
    import asyncio

    names, nodes = asyncio.run(_remove(kubeconfig, context))
    print(f"Removed fastfit's finalizer from: {', '.join(names)}" if names else "There are no pools.")
    if nodes:
        print(f"Removed fastfit's marks against scale-down from: {', '.join(nodes)}")


async def _remove(kubeconfig: Path | None, context: str | None) -> tuple[list[str], list[str]]:
    from extender.cluster.interface import ApiError
    from extender.cluster.live import connect
    from extender.pools import uninstall
    from extender.queue.autoscaling.uninstall import remove_marks

    cluster = await connect(kubeconfig, context)
    try:
        return await uninstall.remove_finalizers(cluster), await remove_marks(cluster)
    except ApiError as error:
        raise InvalidInputError(f"cannot remove the finalizers: {error}") from None
    finally:
        await cluster.close()
