import json
import os
from datetime import UTC, datetime

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from mien.metadata import get_tags_signature, read_capture_date
from mien.metadata.rdf import NAMESPACES
from tests.sample_raw_files import build_dng

TAKEN_AT = datetime(2019, 6, 30, 23, 30)
MODIFIED_AT = datetime(2024, 2, 3, 4, 5, 6)
EXPECTED_DATE = "2019:06:30 23:30:00"
OTHER_DATE = "2022:01:01 10:00:00"


def build_xmp(name, value):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return f'<x:xmpmeta {declarations}><rdf:RDF><rdf:Description {name}="{value}"/></rdf:RDF></x:xmpmeta>'.encode()


def write_image(path, xmp=b"", **dates):
    exif = Image.Exif()
    for name, text in dates.items():
        tags = exif if name == "DateTime" else exif.get_ifd(ExifTags.IFD.Exif)
        tags[ExifTags.Base[name]] = text
    Image.new("RGB", (16, 16)).save(path, exif=exif.tobytes(), xmp=xmp)
    os.utime(path, (MODIFIED_AT.timestamp(),) * 2)
    return path


def write_clip(path, metadata):
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"}) as output:
        output.metadata.update(metadata)
        stream = output.add_stream("mpeg4", rate=1, width=16, height=16)
        output.mux(stream.encode(av.VideoFrame(16, 16, "yuv420p")))
        output.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".heic", ".webp"])
@pytest.mark.parametrize(
    "metadata",
    [
        {
            "DateTimeOriginal": EXPECTED_DATE,
            "DateTimeDigitized": OTHER_DATE,
            "xmp": build_xmp("exif:DateTimeOriginal", OTHER_DATE),
        },
        {"DateTimeDigitized": EXPECTED_DATE, "DateTime": OTHER_DATE},
        {"DateTimeOriginal": "0000:00:00 00:00:00", "DateTimeDigitized": EXPECTED_DATE, "DateTime": OTHER_DATE},
        {"xmp": build_xmp("xmp:CreateDate", "2019-06-30T23:30"), "DateTime": OTHER_DATE},
        {"xmp": build_xmp("photoshop:DateCreated", "2019-06-30T23:30:00.25-07:00"), "DateTimeDigitized": OTHER_DATE},
        {"xmp": b"<corrupt", "DateTimeDigitized": EXPECTED_DATE},
    ],
)
def test_embedded_date_overrides_file_name(metadata, suffix, tmp_path):
    assert read_capture_date(write_image(tmp_path / f"IMG_20200101{suffix}", **metadata)) == (TAKEN_AT, False)


@pytest.mark.parametrize("sidecar_name", ["a.jpg.xmp", "a.xmp"])
@pytest.mark.parametrize("name", ["exif:DateTimeOriginal", "photoshop:DateCreated"])
def test_sidecar_date_overrides_exif(sidecar_name, name, tmp_path):
    (tmp_path / sidecar_name).write_bytes(build_xmp(name, "2019-06-30T23:30:00+09:00"))
    assert read_capture_date(write_image(tmp_path / "a.jpg", DateTimeOriginal=OTHER_DATE)) == (TAKEN_AT, False)


@pytest.mark.parametrize(
    ("image_name", "json_name"),
    [
        ("a.jpg", "a.jpg.json"),
        ("a.jpg", "a.jpg.supplemental-metadata.json"),
        ("a-edited.jpg", "a.jpg.json"),
        ("a(1).jpg", "a.jpg.supplemental-metadata(1).json"),
        ("PXL_20200101_000000000.MP.jpg", "PXL_20200101_000000000.MP.jpg.supplemental-met.json"),
    ],
)
def test_takeout_date_is_read_and_changes_signature(image_name, json_name, tmp_path):
    path = write_image(tmp_path / image_name)
    assert not get_tags_signature(path)
    (tmp_path / json_name).write_text(json.dumps({"photoTakenTime": {"timestamp": f"{TAKEN_AT.timestamp():.0f}"}}))
    assert read_capture_date(path) == (TAKEN_AT, False)
    assert get_tags_signature(path)


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("IMG-20190630-WA0001", datetime(2019, 6, 30)),
        ("PXL_20190630_233000123", TAKEN_AT),
        ("IMG20190630233000", TAKEN_AT),
        ("Screenshot_2019-06-30-23-30-00", TAKEN_AT),
        ("WhatsApp Image 2019-06-30 at 11.30.00 PM", TAKEN_AT),
        ("Screenshot 2019-06-30 at 9.30.00 AM", datetime(2019, 6, 30, 9, 30)),
    ],
)
def test_date_in_file_name_is_read(stem, expected, tmp_path):
    assert read_capture_date(write_image(tmp_path / f"{stem}.jpg", DateTime=OTHER_DATE)) == (expected, False)


@pytest.mark.parametrize("stem", ["DSC_2019", "20191399", "20991231", "120190630", "2019063012345678_n", "a20190630f"])
def test_modification_time_is_a_guess(stem, tmp_path):
    for name, content in ((".jpg.json", "[1]"), (".jpg.xmp", "<corrupt")):
        (tmp_path / f"{stem}{name}").write_text(content)
    assert read_capture_date(write_image(tmp_path / f"{stem}.jpg")) == (MODIFIED_AT, True)


def test_exif_modify_date_is_a_guess(tmp_path):
    assert read_capture_date(write_image(tmp_path / "a.jpg", DateTime=EXPECTED_DATE)) == (TAKEN_AT, True)


def test_raw_file_date_is_read(tmp_path):
    (tmp_path / "a.dng").write_bytes(build_dng(np.zeros((32, 32, 3)), date=EXPECTED_DATE))
    assert read_capture_date(tmp_path / "a.dng") == (TAKEN_AT, False)


@pytest.mark.parametrize(
    "metadata",
    [
        {"com.apple.quicktime.creationdate": "2019-06-30T23:30:00-0700", "creation_time": "2022-01-01T10:00:00Z"},
        {"creation_time": TAKEN_AT.astimezone(UTC).isoformat()},
    ],
)
def test_video_date_is_local_time(metadata, tmp_path):
    assert read_capture_date(write_clip(tmp_path / "a.mov", metadata)) == (TAKEN_AT, False)
