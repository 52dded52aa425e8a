"""The operation in progress, to which `Database` attributes each write transaction in the audit log.

Each entry point (a request, a command, a public method) begins an operation, so no feature records its own entries.
An operation holds no argument values, because a name or a path could identify a person who is later forgotten.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

COMMAND_LINE_ACTOR = "command line"
PYTHON_ACTOR = "Python"


@dataclass
class Operation:
    """One request, command or method call. It gets at most one audit entry in each database.

    Attributes:
        actor: the key or the interface that started it.
        action: the route, command or method.
        is_export: whether it copies data out of the gallery, and so gets an entry even without a write.
        entry_ids: its committed entries, by database label.
    """

    actor: str
    action: str
    is_export: bool = False
    entry_ids: dict[str, int] = field(default_factory=dict)


_current_operation = ContextVar[Operation | None]("current_operation", default=None)


def get_current_operation() -> Operation | None:
    """Return the operation of this thread or task, or None."""
    return _current_operation.get()


@contextmanager
def begin_operation(operation: Operation | None) -> Generator[None]:
    """Attribute the block's writes to `operation`. Pass None for writes that only update derived data."""
    with _current_operation.set(operation):
        yield


def extend_action(detail: str) -> None:
    """Append `detail`, which must not identify a person, to the action of the current operation, if there is one."""
    if operation := get_current_operation():
        operation.action += f": {detail}"


def audit_public_methods[Facade](
    *, exports: Collection[str], excluded: Collection[str] = ()
) -> Callable[[type[Facade]], type[Facade]]:
    """Return a class decorator that makes each public method an operation, unless one is in progress.

    Args:
        exports: the names of the methods that copy data out of the instance's `_database`.
        excluded: the names of the methods that background services call.
    """

    def decorate_class(facade: type[Facade]) -> type[Facade]:
        for name, method in inspect.getmembers(facade, inspect.isfunction):
            if not name.startswith("_") and name not in excluded:
                setattr(facade, name, _wrap_method(method, is_export=name in exports))
        return facade

    return decorate_class


def _wrap_method(method: Callable[..., Any], *, is_export: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def run_operation(self: Any, *arguments: Any, **keyword_arguments: Any) -> Any:
        with begin_operation(get_current_operation() or Operation(PYTHON_ACTOR, method.__qualname__)):
            result = method(self, *arguments, **keyword_arguments)
            if is_export:
                self._database.record_export()
            return result

    return run_operation
