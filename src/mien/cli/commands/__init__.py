"""The commands. Each module has a Typer `app`, and `mien.cli.app` maps every command name to its modules.

`mien --help` imports all of them, so slow imports belong inside the command functions.
"""
