"""Regression that is fast, never silently wrong, and explains itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leastwise.api.public import *  # noqa: F403

__version__ = "0.6.0"


def __getattr__(name: str) -> Any:
    """The library loads when it is first used, so that the command can take charge of Ctrl-C before then."""
    if name == "__all__" or not name.startswith(("_", "cli", "sklearn")):
        public = import_module("leastwise.api.public")
        globals().update({name: getattr(public, name) for name in ("__all__", *public.__all__)})
    if name not in globals():
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
