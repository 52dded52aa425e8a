"""Read and write face tags, checked against exiftool and exiv2. Boxes are given, so no detector runs."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

from mien.errors import MienError
from mien.io.images import LazyImage
from mien.metadata import get_tags_signature, read_names, write_names

IMAGE_SIZE = (400, 300)
ADA_BOX = (40, 30, 120, 130)
BOB_BOX = (250, 120, 330, 220)
SPECIAL_CHARACTER_NAME = 'Zoë "&" <O\'Neil>, 李'
INVERSE_ORIENTATIONS = {1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 8, 7: 7, 8: 6}


def run_tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"no {name} on PATH")
    return subprocess.run([name, *map(str, arguments)], capture_output=True, check=True, encoding="utf-8")


def read_tags(path):
    (tags,) = json.loads(run_tool("exiftool", "-json", "-struct", "-n", path).stdout)
    assert "Warning" not in tags
    return tags


def read_region_names(path):
    return [region.get("Name") for region in read_tags(path)["RegionInfo"]["RegionList"]]


def save_test_image(path, orientation=1):
    """Save an image with a white patch at `ADA_BOX`. Return the patch's normalized stored box and the stored size."""
    upright = Image.new("RGB", IMAGE_SIZE)
    upright.paste("white", ADA_BOX)
    upright.getexif()[274] = INVERSE_ORIENTATIONS[orientation]
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(upright)))
    exif = Image.Exif()
    exif[274] = orientation
    stored.save(path, exif=exif.tobytes())
    assert LazyImage(path).pixels[80, 80].min() > 200
    return np.divide(stored.getbbox(), stored.size * 2), stored.size


def normalize_box(box):
    return np.divide(box, IMAGE_SIZE * 2)


def format_mwg_assignment(*regions, size=IMAGE_SIZE):
    def format_region(name, box, kind="Face"):
        x, y = (box[:2] + box[2:]) / 2
        w, h = box[2:] - box[:2]
        return f"{{Area={{X={x},Y={y},W={w},H={h},Unit=normalized}},Type={kind}{f',Name={name}' if name else ''}}}"

    region_list = ",".join(format_region(*region) for region in regions)
    return f"-RegionInfo={{AppliedToDimensions={{W={size[0]},H={size[1]},Unit=pixel}},RegionList=[{region_list}]}}"


def write_tags(path, *assignments):
    run_tool("exiftool", "-overwrite_original", *assignments, path)


@pytest.fixture
def image_path(tmp_path):
    save_test_image(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


@pytest.fixture
def sidecar_path(tmp_path):
    return tmp_path / "a.jpg.xmp"


@pytest.mark.parametrize(
    ("suffix", "orientation"), [*(("jpg", value) for value in range(1, 9)), ("heic", 3), ("heic", 6), ("heic", 8)]
)
def test_regions_use_stored_image_coordinates(tmp_path, suffix, orientation):
    box, stored_size = save_test_image(image_path := tmp_path / f"a.{suffix}", orientation)
    original = image_path.read_bytes()
    sidecar_path = tmp_path / f"a.{suffix}.xmp"
    assert write_names(image_path, IMAGE_SIZE, [(ADA_BOX, SPECIAL_CHARACTER_NAME)])
    assert image_path.read_bytes() == original
    tags = read_tags(sidecar_path)
    (region,) = tags["RegionInfo"]["RegionList"]
    applied_to = tags["RegionInfo"]["AppliedToDimensions"]
    assert (region["Name"], region["Type"], tags["Subject"]) == (
        SPECIAL_CHARACTER_NAME,
        "Face",
        [SPECIAL_CHARACTER_NAME],
    )
    assert (applied_to["W"], applied_to["H"]) == stored_size
    centre_and_size = [*(box[:2] + box[2:]) / 2, *(box[2:] - box[:2])]
    assert [region["Area"][key] for key in "XYWH"] == pytest.approx(centre_and_size, abs=1e-4)
    exiv2_result = run_tool("exiv2", "-px", sidecar_path)
    assert not exiv2_result.stderr
    assert any(
        "RegionList[1]/mwg-rs:Name" in line and SPECIAL_CHARACTER_NAME in line
        for line in exiv2_result.stdout.splitlines()
    )
    assert read_names(image_path, IMAGE_SIZE, [BOB_BOX, ADA_BOX]) == [None, None]  # names that Mien wrote are ignored

    sidecar_path.unlink()
    write_tags(image_path, format_mwg_assignment(("Ada", box), size=stored_size))
    assert read_names(image_path, IMAGE_SIZE, [BOB_BOX, ADA_BOX]) == [None, "Ada"]


@pytest.mark.parametrize("filename", ["a.jpg", "a.jpg.xmp", "a.xmp", "a.XMP"])
def test_read_names_from_embedded_xmp_and_sidecars(image_path, filename):
    microsoft_regions = (
        "-RegionInfoMP={Regions=[{PersonDisplayName=Bob,Rectangle=0.6|, 0.38|, 0.25|, 0.36},{PersonDisplayName=Eve}]}"
    )
    write_tags(
        image_path.with_name(filename),
        format_mwg_assignment((None, normalize_box(BOB_BOX)), ("Ada", normalize_box(ADA_BOX))),
        microsoft_regions,
    )
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX, (150, 200, 200, 260)]) == ["Ada", "Bob", None]
    assert bool(get_tags_signature(image_path)) == (filename != "a.jpg")


def test_read_names_from_picasa_ini_and_contacts(image_path):
    def format_rect64(box):
        return "rect64({})".format("".join(f"{round(edge * 65535):04x}" for edge in normalize_box(box)).lstrip("0"))

    edge = (5, 200, 60, 270)
    faces = f"{format_rect64(ADA_BOX)},a1;{format_rect64(BOB_BOX)},ffffffffffffffff;{format_rect64(edge)},c3"
    ini = f"[Contacts2]\r\na1=Adä;;\r\n[b.jpg]\r\nfaces={format_rect64(BOB_BOX)},a1\r\n"
    ini += f"[a.jpg]\r\nfaces={faces}\r\nstar=yes\r\n"
    image_path.with_name(".picasa.ini").write_bytes(ini.encode())
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX, edge]) == ["Adä", None, None]
    original_signature = get_tags_signature(image_path)
    image_path.with_name("contacts.xml").write_text('<contacts><contact id="c3" name="Cy"/></contacts>')
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX, edge]) == ["Adä", None, "Cy"]
    assert get_tags_signature(image_path) != original_signature


@pytest.mark.parametrize(
    "regions",
    [
        format_mwg_assignment(("Ada", normalize_box((90, 30, 170, 130)))),  # an adjacent, undetected face
        format_mwg_assignment(("Ada", normalize_box((0, 0, 400, 300)))),
        format_mwg_assignment(("Rex", normalize_box(ADA_BOX), "Pet")),
        format_mwg_assignment(("Unknown", normalize_box(ADA_BOX)), ("Ignored", normalize_box(BOB_BOX))),
        format_mwg_assignment(("Ada", normalize_box(ADA_BOX)), ("Eve", normalize_box(ADA_BOX))),
        format_mwg_assignment(("Ada", normalize_box(ADA_BOX)), ("ADA", normalize_box(BOB_BOX))),
        format_mwg_assignment(("Ada", normalize_box(ADA_BOX)), size=(600, 300)),  # the image was cropped after tagging
    ],
)
def test_ambiguous_region_is_ignored(image_path, sidecar_path, regions):
    write_tags(sidecar_path, regions)
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX]) == [None, None]


def test_conflicting_tags_and_shared_sidecars_are_ignored(image_path):
    write_tags(image_path, format_mwg_assignment(("Ada", normalize_box(ADA_BOX))))
    write_tags(
        image_path.with_suffix(".xmp"),
        format_mwg_assignment(("Eve", normalize_box(ADA_BOX)), ("Bob", normalize_box(BOB_BOX))),
    )
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX]) == [None, "Bob"]
    save_test_image(image_path.with_suffix(".png"))
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX]) == ["Ada", None]
    with pytest.raises(MienError, match=r"a\.png"):
        write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada")], lightroom=True)


def test_upright_coordinates_require_several_matching_regions(image_path, sidecar_path):
    save_test_image(image_path, 6)
    write_tags(sidecar_path, format_mwg_assignment(("Ada", normalize_box(ADA_BOX)), ("Bob", normalize_box(BOB_BOX))))
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX]) == ["Ada", "Bob"]
    save_test_image(image_path, 3)
    write_tags(sidecar_path, format_mwg_assignment(("Ada", normalize_box(ADA_BOX))))
    rotated_box = (280, 170, 360, 270)
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX]) == [None]  # may mark an undetected face
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, rotated_box]) == [None, None]


def test_write_names_preserves_external_tags(image_path, sidecar_path):
    regions = format_mwg_assignment((None, normalize_box(ADA_BOX)), ("Bob", normalize_box(BOB_BOX)))
    write_tags(
        sidecar_path, regions, "-Rating=4", "-Subject=Beach", "-Subject=Bob", "-TagsList=Places/Beach", "-Title=a\n b"
    )
    external_tags = read_tags(sidecar_path)
    assert write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada"), (BOB_BOX, "Bob")])
    assert not write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada"), (BOB_BOX, "Bob")])
    assert read_region_names(sidecar_path) == ["Bob", "Ada", None]

    run_tool("exiv2", "-M", "set Xmp.xmp.Label Red", sidecar_path)  # digiKam's library rewrites the whole file
    assert not write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada"), (BOB_BOX, "Bob")])
    assert write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada King"), (BOB_BOX, "Bob")])
    tags = read_tags(sidecar_path)
    assert read_region_names(sidecar_path) == ["Bob", "Ada King", None]
    assert (tags["Subject"], tags["TagsList"]) == (["Beach", "Bob", "Ada King"], ["Places/Beach", "People/Ada King"])

    assert write_names(image_path, IMAGE_SIZE, [])
    assert "Ada" not in sidecar_path.read_text()
    tags = read_tags(sidecar_path)
    assert all(tags[key] == external_tags[key] for key in ("Rating", "Subject", "TagsList", "Title"))
    assert (tags["Label"], read_region_names(sidecar_path)) == ("Red", ["Bob", None])


def test_externally_renamed_region_is_preserved(image_path, sidecar_path):
    write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada"), (BOB_BOX, "Bob")])
    run_tool("exiv2", "-M", "set Xmp.mwg-rs.Regions/mwg-rs:RegionList[1]/mwg-rs:Name Eve", sidecar_path)
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX, BOB_BOX]) == ["Eve", None]
    write_names(image_path, IMAGE_SIZE, [])
    assert read_region_names(sidecar_path) == ["Eve"]


@pytest.mark.parametrize("embedded_tags", [[], ["-XMP:Rating=5", "-XMP:Subject=Beach"]])
def test_new_sidecar_copies_embedded_xmp_and_is_deleted_when_redundant(image_path, sidecar_path, embedded_tags):
    if embedded_tags:
        write_tags(image_path, *embedded_tags)
    image_path.chmod(0o600)
    write_names(image_path, IMAGE_SIZE, [(BOB_BOX, None), (ADA_BOX, "Ada")])
    tags = read_tags(sidecar_path)
    assert (tags.get("Rating"), tags["Subject"]) == ((5, ["Beach", "Ada"]) if embedded_tags else (None, ["Ada"]))
    assert read_region_names(sidecar_path) == ["Ada", None]
    assert sidecar_path.stat().st_mode & 0o777 == 0o600
    assert write_names(image_path, IMAGE_SIZE, [])
    assert not sidecar_path.exists()


def test_version_1_sidecar_regions_belong_to_mien(image_path, sidecar_path):
    write_tags(sidecar_path, format_mwg_assignment(("Ada", normalize_box(ADA_BOX))), "-XMPToolkit=Mien")
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX]) == [None]
    write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Eve")])
    assert read_region_names(sidecar_path) == ["Eve"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("my notes", "not well-formed"),
        ("<notes/>", "not XMP"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        ("<a>" * 5000 + "</a>" * 5000, "not well-formed"),
        (" " * 10_000_001, "over 10 MB"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_sidecar_is_reported_and_unchanged(image_path, sidecar_path, caplog, content, cause):
    sidecar_path.write_text(content)
    assert read_names(image_path, IMAGE_SIZE, [ADA_BOX]) == [None]
    assert cause in caplog.text
    with pytest.raises(MienError, match=cause):
        write_names(image_path, IMAGE_SIZE, [(ADA_BOX, "Ada")])
    assert sidecar_path.read_text() == content
