"""Write a reproduction as one self-contained HTML page."""

from pathlib import Path

import mien
from mien.io.files import StrPath
from mien.io.html import write_html_page
from mien.reproduction.results import Reproduction


def write_report(path: StrPath, reproduction: Reproduction) -> None:
    """Write the tables and figures of `reproduction` to `path`."""
    template = Path(__file__).with_suffix(".html")
    write_html_page(template, path, title=reproduction.title, reproduction=reproduction, version=mien.__version__)
