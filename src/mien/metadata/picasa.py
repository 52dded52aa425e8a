"""Read face regions from a directory's .picasa.ini."""

import configparser
import logging
import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from mien.errors import MienError
from mien.io.files import read_text
from mien.metadata.rdf import MAX_METADATA_BYTES, read_xml
from mien.metadata.regions import FaceRegion
from mien.metadata.sidecars import find_picasa_files, get_file_signature
from mien.metadata.xmp import MAX_REGIONS
from mien.types import Box

_FACE_PATTERN = re.compile(r"rect64\(([0-9a-f]{1,16})\)\s*,\s*([0-9a-f]+)")
_QUOTED_PATTERN = re.compile(r'^"(.*)"$')
_UNNAMED_CONTACT_ID = "ffffffffffffffff"
logger = logging.getLogger(__name__)


def read_picasa_regions(image_path: Path) -> list[FaceRegion]:
    """Return the face regions that Picasa recorded for `image_path`."""
    files = find_picasa_files(image_path)
    if not files:
        return []
    faces_by_filename, names_by_id = _read_ini(files[0], get_file_signature(files[0]))
    # Picasa renames a person in contacts.xml, and may leave the old name in .picasa.ini.
    contacts = _read_contacts(files[1], get_file_signature(files[1])) if len(files) > 1 else {}
    faces = faces_by_filename.get(unicodedata.normalize("NFC", image_path.name), "")
    regions = []
    for rect64, contact_id in _FACE_PATTERN.findall(faces.lower())[:MAX_REGIONS]:
        name = None if contact_id == _UNNAMED_CONTACT_ID else contacts.get(contact_id, names_by_id.get(contact_id))
        regions.append(FaceRegion(_parse_rect64(rect64), name))
    return regions


def _parse_rect64(digits: str) -> Box:
    """Decode the hexadecimal `digits` as four 16-bit normalized coordinates."""
    digits = digits.zfill(16)
    return Box(*(int(digits[start : start + 4], 16) / 65535 for start in range(0, 16, 4)))


@lru_cache(maxsize=8)
def _read_ini(path: Path, _signature: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the `faces` entry per file name and the name per contact id from `path`.

    One file covers a whole directory, so it is parsed, and any error logged, once per `_signature`.
    """
    ini = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True, delimiters=["="])
    try:
        ini.read_file(["[Picasa]", *map(str.strip, read_text(path, MAX_METADATA_BYTES).split("\n"))])
    except MienError as error:
        logger.warning("%s Its names were not read.", error)
        return {}, {}
    except configparser.Error:
        logger.warning("%s is not a valid INI file, so its names were not read; have Picasa write it again.", path)
        return {}, {}
    faces = {unicodedata.normalize("NFC", name): ini[name].get("faces") or "" for name in ini.sections()}
    contacts = ini["Contacts2"].items() if "Contacts2" in ini else ()
    return faces, {key: _QUOTED_PATTERN.sub(r"\1", value or "").partition(";")[0] for key, value in contacts}


@lru_cache(maxsize=2)
def _read_contacts(path: Path, _signature: str) -> dict[str, str]:
    """Return the name per contact id from the contacts.xml at `path`, cached per `_signature`."""
    try:
        return {contact.get("id", "").lower(): contact.get("name") for contact in read_xml(path).iter("contact")}
    except MienError as error:
        logger.warning("%s Its names were not read.", error)
        return {}
