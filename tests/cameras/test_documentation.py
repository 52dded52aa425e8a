import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mien.cameras.config import load_config

PAGE = (Path(__file__).parents[2] / "docs/video.md").read_text("utf-8")


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
def test_documented_configs_load(example, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)", example):
        monkeypatch.setenv(variable, "hush")
    (tmp_path / "cameras.toml").write_text(example)
    assert [*load_config(tmp_path / "cameras.toml").cameras] == ["door"]


def test_documented_systemd_unit_passes_verification(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    (unit,) = re.findall(r"```ini\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "mien.service").write_text(unit.replace("/opt/mien/bin/mien", sys.executable))
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / "mien.service"], capture_output=True, text=True)
    assert (result.returncode, "mien" in result.stderr) == (0, False), result.stderr
