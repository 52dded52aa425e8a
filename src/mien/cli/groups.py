"""The commands with subcommands, to which several modules add."""

import typer

train_app = typer.Typer(
    no_args_is_help=True, description="Train one of the published classical methods on your own images."
)
stereo_app = typer.Typer(
    no_args_is_help=True, description="Measure, identify and scan faces with a stereo pair of cameras."
)

keys_app = typer.Typer(no_args_is_help=True, description="Create, list and revoke the server's named API keys.")

SUBCOMMAND_APPS = {"keys": keys_app, "stereo": stereo_app, "train": train_app}
