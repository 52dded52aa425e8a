"""The command line with a full disk, closed pipes and signals."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from mien import MienError
from mien.io.files import write_atomically
from tests.fake_servers import TIMEOUT_SECONDS
from tests.sample_images import OBAMA, SPEECH

MIEN_COMMAND = [sys.executable, "-m", "mien"]


def test_full_disk_keeps_existing_output_file(program, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    output_path = tmp_path / "old.jpg"
    output_path.write_text("old")
    result = program("frontalize", SPEECH, "-o", output_path, preexec_fn=limit_file_size)
    assert result.returncode == 2
    assert str(output_path) in result.stderr
    assert "File too large" in result.stderr
    assert list(tmp_path.iterdir()) == [output_path]
    assert output_path.read_text() == "old"


@pytest.mark.parametrize(("stream_name", "second_path"), [("stdout", OBAMA), ("stderr", "missing.jpg")])
def test_verify_exits_with_2_on_closed_pipe(stream_name, second_path):
    """Exit code 1 would mean that the faces do not match."""
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream_name: write_descriptor}
    result = subprocess.run([*MIEN_COMMAND, "verify", OBAMA, second_path], env=environment, **streams)
    os.close(write_descriptor)
    assert result.returncode == 2
    assert not result.stdout
    assert not result.stderr


@pytest.mark.parametrize(
    "interrupt_process",
    [lambda process: process.stdout.close(), lambda process: process.send_signal(signal.SIGINT)],
    ids=["closed pipe", "SIGINT"],
)
def test_interrupted_batch_exits_without_error_output(interrupt_process):
    with subprocess.Popen(
        [*MIEN_COMMAND, "detect", *[OBAMA] * 3000],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        process.stdout.readline()
        interrupt_process(process)
        assert process.wait(TIMEOUT_SECONDS) != 0
        assert process.stderr.read().strip() == b""


def test_sigint_during_imports_exits_without_traceback():
    script = """
import os, signal, sys

def interrupt_numpy_import(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_numpy_import)
import mien.__main__
"""
    result = subprocess.run([sys.executable, "-c", script, "detect", OBAMA], capture_output=True)
    assert result.returncode == -signal.SIGINT
    assert result.stderr == b""


def test_output_never_replaces_fifo_or_symlink(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "symlink").symlink_to(OBAMA)
    for name in ("fifo", "symlink"):
        with pytest.raises(MienError, match="device"), write_atomically(tmp_path / name):
            pass
    assert (tmp_path / "fifo").is_fifo()
    assert (tmp_path / "symlink").is_symlink()
