"""Makes every command an operation in the audit log."""

from typing import Any

from mien.audit import COMMAND_LINE_ACTOR, Operation, begin_operation

# Options that select a gallery or an engine, and so do not describe a change or an export.
_OMITTED_FLAGS = frozenset(("--gallery", "--pack", "--detector", "--device", "--light", "--calibration"))
_EXPORT_FLAGS_BY_COMMAND = {"find": {"--export"}, "events": {"--csv", "--json"}}


def audit_command(command: Any) -> None:
    """Make the Typer `command`, or each of its subcommands, run as an operation named by its path and flags."""
    if hasattr(command, "commands"):
        for subcommand in command.commands.values():
            audit_command(subcommand)
        return
    invoke = command.invoke

    def invoke_as_operation(context: Any) -> Any:
        flags = _get_given_flags(context)
        action = " ".join(["mien", *context.command_path.split()[1:], *flags])
        is_export = any(flag in _EXPORT_FLAGS_BY_COMMAND.get(command.name, ()) for flag in flags)
        with begin_operation(Operation(COMMAND_LINE_ACTOR, action, is_export)):
            return invoke(context)

    command.invoke = invoke_as_operation


def _get_given_flags(context: Any) -> list[str]:
    """Return the names, without the values, of the options on the command line of `context`."""
    flags = [
        max(parameter.opts, key=len)
        for parameter in context.command.params
        if getattr(context.get_parameter_source(parameter.name), "name", None) == "COMMANDLINE"
    ]
    return [flag for flag in flags if flag.startswith("--") and flag not in _OMITTED_FLAGS]
