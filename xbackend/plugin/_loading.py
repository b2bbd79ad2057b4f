"""Finds plugins by their entry points, and imports only the one that is asked for."""

from __future__ import annotations

from typing import Any

from .._base.errors import BackendUnavailable
from ._backend import Backend
from ._records import INTERFACE_VERSION

GROUP = "xbackend.backends"
_UPGRADE = (
    "Install releases of the two that match, or port the plugin: see the upgrade step for "
    "`interface_version` in xbackend's CHANGELOG.md"
)

_loaded: dict[str, Backend] = {}


def backend_names() -> list[str]:
    """Return the names of the installed plugins. None of them is imported."""
    from importlib import metadata

    return sorted({entry.name for entry in metadata.entry_points(group=GROUP)})


def load_backend(name: str) -> Backend:
    """Import a plugin and return its one `Backend`, or raise `BackendUnavailable`."""
    if name in _loaded:
        return _loaded[name]
    if name not in (installed := backend_names()):
        raise BackendUnavailable(f"there is no backend {name!r}; installed: {', '.join(installed) or 'none'}")
    try:
        plugin = _import(name)
        version = getattr(plugin, "interface_version", None)
        if version != INTERFACE_VERSION:
            raise BackendUnavailable(
                f"the plugin {name!r} was written for plugin interface version {version}, and this xbackend "
                f"has version {INTERFACE_VERSION}. {_UPGRADE}"
            )
        return _loaded.setdefault(name, plugin())
    except BackendUnavailable:
        raise
    except (Exception, SystemExit) as error:
        reason = f"the plugin {name!r} can't be loaded: {type(error).__name__}: {error}"
        if isinstance(error, (ImportError, AttributeError)) and _names_the_interface(error):
            reason += f". It may be for another plugin interface than version {INTERFACE_VERSION}. {_UPGRADE}"
        raise BackendUnavailable(reason) from error


def _names_the_interface(error: ImportError | AttributeError) -> bool:
    """Whether a name was missing from this package, which stops a plugin before its version can be read."""
    owner = error.name if isinstance(error, ImportError) else error.obj
    return str(getattr(owner, "__module__", getattr(owner, "__name__", owner))).startswith(__package__)


def _import(name: str) -> Any:
    from importlib import metadata

    from stevedore import DriverManager
    from stevedore.exception import NoMatches

    def reraise(manager: object, entry: object, error: BaseException) -> None:
        raise error

    try:
        return DriverManager(
            GROUP, name, on_load_failure_callback=reraise, on_missing_entrypoints_callback=lambda names: None
        ).driver
    except NoMatches:
        # stevedore's cache of entry points can miss a plugin installed in the last two minutes.
        return metadata.entry_points(group=GROUP)[name].load()
