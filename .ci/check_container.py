"""Run the Dockerfile's commands in this interpreter's virtual environment, since CI has no container engine.

`install` builds from the files that .dockerignore admits. `start` serves on a free loopback port, and runs the
health check. Both write to the working directory.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
TIMEOUT_SECONDS = 120


def get_instruction(prefix_pattern: str) -> str:
    """Return the rest of the Dockerfile's one line that starts with `prefix_pattern`."""
    (arguments,) = re.findall(rf"(?m)^{prefix_pattern} (.*)", DOCKERFILE)
    return arguments


def create_environment() -> dict[str, str]:
    """Return the environment with the Dockerfile's variables, and this interpreter's programs first on PATH."""
    assignments = shlex.split(get_instruction("ENV").replace("/data", os.path.abspath("data")))
    variables = dict(assignment.split("=", 1) for assignment in assignments)
    return os.environ | variables | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run_install_command() -> None:
    """Copy the build context, and run the Dockerfile's install command on it."""
    context_directory = Path("context").absolute()
    context_directory.mkdir()
    for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        (ROOT / name).copy_into(context_directory)
    command = get_instruction("RUN --mount=target=/source").replace("/source", str(context_directory))
    subprocess.run([*shlex.split(command), "--quiet", "--no-compile"], env=create_environment(), check=True)
    shutil.rmtree(context_directory)


def run_start_command() -> None:
    """Check that the health check fails, passes once the start command has run, and that SIGTERM exits cleanly."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    environment = create_environment() | {"MIEN_API_KEY": "container-check-key-0123456789"}
    health_command = json.loads(get_instruction("HEALTHCHECK .* CMD").replace(get_instruction("EXPOSE"), port))
    start_command = json.loads(get_instruction("ENTRYPOINT")) + json.loads(get_instruction("CMD"))

    def is_healthy() -> bool:
        return subprocess.run(health_command, env=environment, capture_output=True).returncode == 0

    assert not is_healthy(), "The health check passed without a server."
    with subprocess.Popen([*start_command, "--host", "127.0.0.1", "--port", port], env=environment) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_healthy():
                assert server.poll() is None, f"The server exited with code {server.returncode}."
                assert time.monotonic() < deadline, f"The server was not healthy within {TIMEOUT_SECONDS} s."
                time.sleep(0.5)
        finally:
            server.terminate()
    assert server.returncode == 0, f"SIGTERM gave exit code {server.returncode}."
    assert Path("data/gallery.db").exists(), "The gallery is not in the data volume."
    print("The Dockerfile's start and health check commands work.")


if __name__ == "__main__":
    {"install": run_install_command, "start": run_start_command}[sys.argv[1]]()
