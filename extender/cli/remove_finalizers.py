"""`fastfit remove-finalizers`."""

from pathlib import Path

from extender.cli import options
from extender.model.errors import InvalidInputError


def remove_finalizers(kubeconfig: options.Kubeconfig = None, context: options.Context = None) -> None:
    """Prepare to uninstall: let pools be deleted once fastfit is gone."""
    import asyncio

    names = asyncio.run(_remove(kubeconfig, context))
    print(f"Removed fastfit's finalizer from: {', '.join(names)}" if names else "There are no pools.")


async def _remove(kubeconfig: Path | None, context: str | None) -> list[str]:
    from extender.cluster.interface import ApiError
    from extender.cluster.live import connect
    from extender.pools import uninstall

    cluster = await connect(kubeconfig, context)
    try:
        return await uninstall.remove_finalizers(cluster)
    except ApiError as error:
        raise InvalidInputError(f"cannot remove the finalizers: {error}") from None
    finally:
        await cluster.close()
