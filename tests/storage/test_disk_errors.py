"""On a full disk or in a read-only directory, a command reports the error and changes no file."""

import os
import shutil
import subprocess
import sys

import pytest

import mien
from mien.io.files import write_atomically
from tests.gallery.helpers import simulate_full_disk
from tests.sample_images import HOPPER, PEOPLE_DIRECTORY, SPEECH
from tests.sample_videos import make_frame, write_video

COMMANDS = {
    "enroll": ["enroll", "--name", "Grace Hopper", HOPPER],
    "export": ["export", "output/all.zip"],
    "cluster": ["cluster", PEOPLE_DIRECTORY, "-o", "output/groups"],
    "draw": ["identify", "door.mp4", "--draw", "output"],
    "anonymize": ["anonymize", "door.mp4", "-o", "output/anonymized.mp4"],
}


@pytest.fixture
def output_directory(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIEN_GALLERY", "output/people.db")
    command("enroll", PEOPLE_DIRECTORY)
    command("export", "output/all.zip")
    command("cluster", PEOPLE_DIRECTORY)
    write_video("door.mp4", [make_frame(SPEECH, 9 * index) for index in range(3)])
    return tmp_path / "output"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command_name", COMMANDS)
def test_full_disk_changes_no_file(command, output_directory, command_name):
    original_files = read_files(output_directory)
    with pytest.raises(mien.MienError, match=r"cannot be (written|used)"), simulate_full_disk():
        command(*COMMANDS[command_name])
    assert read_files(output_directory) == original_files
    command("rename", "Eileen Collins", "Eileen")  # so that a new export differs from the old one
    original_files = read_files(output_directory)
    assert command(*COMMANDS[command_name]).exit_code == 0
    assert read_files(output_directory) != original_files


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("command_name", ["enroll", "export", "cluster", "draw"])
def test_read_only_directory_changes_no_file(output_directory, command_name):
    if os.getuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root ignores permissions")
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    original_files = read_files(output_directory)
    output_directory.chmod(0o500)
    arguments = [*prefix, sys.executable, "-m", "mien", *COMMANDS[command_name]]
    result = subprocess.run(arguments, capture_output=True, text=True)
    output_directory.chmod(0o700)
    assert (result.returncode, read_files(output_directory)) == (2, original_files)
    assert "cannot be" in result.stderr


def test_temporary_file_in_use_is_not_removed_as_stale(tmp_path):
    with write_atomically(tmp_path / "outer") as temporary_path:
        temporary_path.write_text("content")
        with write_atomically(tmp_path / "inner"):
            pass
        assert temporary_path.read_text() == "content"
    assert sorted(os.listdir(tmp_path)) == ["inner", "outer"]
