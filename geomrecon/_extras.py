"""Import errors that name their cause, or the extra that brings a missing dependency."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def import_lazily(module_name: str) -> ModuleType:
    """`import_module` for a package's `__getattr__`.

    Python takes an `AttributeError` from there for a missing name, and discards its message.
    """
    try:
        return import_module(module_name)
    except AttributeError as error:
        raise ImportError(
            f"{module_name} failed to import: AttributeError: {error}", name=module_name
        ) from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. It comes with geomrecon's `{extra}` extra "
            f"(pip install '.[{extra}]' in the checkout)."
        ) from error
