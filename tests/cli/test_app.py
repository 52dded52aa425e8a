"""The command table, and lazy loading of command modules."""

import gc
import os
import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest
import typer

import mien
from mien.cli import commands
from mien.cli.app import app
from mien.cli.groups import SUBCOMMAND_APPS
from mien.cli.imports import speed_up_imports
from tests.sample_images import SPEECH

UNUSED_DEPENDENCIES = {
    *("alembic", "av", "faiss", "fastapi", "httpx", "huggingface_hub", "jinja2", "joblib", "matplotlib", "onnx"),
    *("paho", "rawpy", "rich", "scipy", "sklearn", "trimesh", "yaml"),
}


def run_and_list_modules(*arguments):
    """Run `mien` with `arguments` in a subprocess, and return its stdout and the names of the modules it imported."""
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); import mien.__main__"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return result.stdout, set(result.stderr.split())


def test_version_imports_no_dependency_but_lazy_loader():
    stdout, module_names = run_and_list_modules("--version")
    assert stdout == f"mien {mien.__version__}\n"
    assert "mien.cli.main" in module_names
    assert not module_names & {"numpy", "typer", "pydantic", "rich", "mien.cli.app"}


@pytest.mark.parametrize("arguments", [("identify", SPEECH), ("events",)], ids=["identify", "events"])
def test_short_command_imports_no_unused_dependency(arguments, gallery, tmp_path):
    _, module_names = run_and_list_modules(*arguments, "--gallery", tmp_path / "people.db")
    assert "sqlalchemy" in module_names
    assert not module_names & UNUSED_DEPENDENCIES


def test_import_settings_end_with_their_block(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with speed_up_imports():
        with speed_up_imports():
            pass
        assert (gc.isenabled(), os.getenv("OPENBLAS_NUM_THREADS")) == (False, "1")
    assert (gc.isenabled(), gc.get_freeze_count(), os.getenv("OPENBLAS_NUM_THREADS")) == (True, 0, None)


def test_command_imports_only_its_own_module():
    _, module_names = run_and_list_modules("detect", "--help")
    assert {name for name in module_names if name.startswith("mien.cli.commands.")} == {"mien.cli.commands.faces"}


def test_command_table_lists_every_command_and_subcommand():
    expected_names = set(SUBCOMMAND_APPS)
    for module in pkgutil.iter_modules(commands.__path__):
        expected_names.update(typer.main.get_group(import_module(f"{commands.__name__}.{module.name}").app).commands)
    assert {name: command.name for name, command in typer.main.get_group(app).commands.items()} == {
        name: name for name in expected_names
    }

    # This process has imported every module, so only a subprocess shows a module that the table omits.
    for name, subcommand_app in SUBCOMMAND_APPS.items():
        _, module_names = run_and_list_modules(name, "--help")
        assert {subcommand.callback.__module__ for subcommand in subcommand_app.registered_commands} <= module_names


def test_misspelled_command_gets_suggestion(command):
    result = command("identfy")
    assert result.exit_code == 2
    assert "'identify'" in result.output
