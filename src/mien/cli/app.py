"""The Typer application. A command's module is imported only when that command is needed."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from mien.cli.auditing import audit_command
from mien.cli.groups import SUBCOMMAND_APPS
from mien.cli.output import print_version

# Help panel -> command name -> the modules of `mien.cli.commands` that define the command or its subcommands.
# `--help` lists the commands in this order.
COMMAND_MODULES = {
    "Name faces": {
        "demo": ["demo"],
        "enroll": ["gallery"],
        "identify": ["identify"],
        "verify": ["faces"],
        "detect": ["faces"],
        "serve": ["serve"],
    },
    "Visits and access": {
        "events": ["events"],
        "delete-visits": ["events"],
        "keys": ["access"],
        "audit": ["access"],
    },
    "Sort photographs": {
        "index": ["library"],
        "find": ["library"],
        "tag": ["library"],
        "cluster": ["cluster"],
    },
    "Manage the gallery of known people": {
        "people": ["gallery"],
        "rename": ["gallery"],
        "reject": ["gallery"],
        "remove": ["removal"],
        "undo": ["removal"],
        "forget": ["removal"],
        "export": ["gallery"],
        "import": ["gallery"],
        "reindex": ["gallery"],
    },
    "Edit images": {
        "anonymize": ["anonymize"],
        "enhance": ["restore"],
        "restore": ["restore"],
        "frontalize": ["eigenfaces"],
    },
    "Measure accuracy": {
        "evaluate": ["evaluate"],
        "calibrate": ["calibrate"],
    },
    "Stereo cameras and published methods": {
        "stereo": ["scan", "stereo"],
        "train": ["appearance", "eigenfaces", "ica", "restore"],
        "fit": ["appearance"],
        "reproduce": ["reproduce"],
    },
}


class _LazyCommands(Mapping[str, Any]):
    """Maps each name in `COMMAND_MODULES` to its command, which is imported on access."""

    def __init__(self) -> None:
        self._panel_by_name = {name: panel for panel, names in COMMAND_MODULES.items() for name in names}

    def __iter__(self) -> Iterator[str]:
        return iter(self._panel_by_name)

    def __len__(self) -> int:
        return len(self._panel_by_name)

    def __getitem__(self, name: str) -> Any:
        panel = self._panel_by_name[name]
        parent_app = typer.Typer()
        for module_name in COMMAND_MODULES[panel][name]:
            parent_app.add_typer(import_module(f"mien.cli.commands.{module_name}").app)
        if name in SUBCOMMAND_APPS:
            parent_app.add_typer(SUBCOMMAND_APPS[name], name=name)
        command: Any = typer.main.get_group(parent_app).commands[name]
        command.rich_help_panel = panel
        audit_command(command)
        return command


class _LazyGroup(TyperGroup):
    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.commands = cast(Any, _LazyCommands())


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_version()
        raise typer.Exit


@app.callback()
def _prepare_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, description="Show the version.")
    ] = False,
) -> None:
    """Face recognition for dark, turned and covered faces, on your own machine.

    Try `mien demo`. Then add people with `mien enroll`, and name the faces in images with `mien identify`.
    """
    # This runs after the command's module is imported. `main` passes the context manager that sets up the process.
    if context.obj is not None:
        context.with_resource(context.obj)
