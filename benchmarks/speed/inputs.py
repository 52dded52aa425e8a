"""Build the benchmark inputs. Each is a cached directory of samples, through which the runs cycle."""

import io
import json
import os
import shutil
import subprocess
import sys
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

import mien
from benchmarks.data import DATA_DIRECTORY, read_protocol
from benchmarks.gallery_size import create_synthetic_sample, generate_embeddings
from benchmarks.synthetic import SyntheticPopulation
from mien.arrays import ImageArray
from mien.detection.quality import BASELINE_CONDITIONS
from mien.storage.database import Database
from tests.sample_raw_files import build_dng

_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 92]
_ENROLLED_COUNT = 50
_NAMED_GROUP_COUNT = 3
_NAMED_VISITOR_COUNT = 20
_WEIGHT_DEPENDENT_INPUTS = (
    "gallery",
    "large_gallery",
    "library",
    "large_library",
    "archive",
    "templates",
    "many_templates",
)
_DEPENDENCIES = {"library": "photos", "large_library": "many_photos", "aam": "labelled"}


def _read_bgr(path: Path) -> ImageArray:
    return np.asarray(cv2.imread(str(path)), np.uint8)


def _list_portraits() -> list[Path]:
    return [path for _, path in read_protocol("clean", "reference")]


def _copy_files(directory: Path, paths: Sequence[Path]) -> None:
    for index, path in enumerate(paths):
        shutil.copyfile(path, directory / f"{index}{path.suffix}")


def compose_scene(portraits: Sequence[Path], size: tuple[int, int], face_size: int) -> ImageArray:
    """Return a BGR landscape of `size` with a row of `portraits` at `face_size`, and noise that enlarges its JPEG."""
    canvas = cv2.resize(_read_bgr(min((DATA_DIRECTORY / "no-faces").iterdir())), size, interpolation=cv2.INTER_CUBIC)
    row = np.hstack([cv2.resize(_read_bgr(path), (face_size, face_size)) for path in portraits])
    canvas[(size[1] - face_size) // 2 :][:face_size, : row.shape[1]] = row
    return _add_grain(canvas, np.random.default_rng(0))


def _add_grain(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    return cv2.convertScaleAbs(image + 3 * rng.standard_normal((*image.shape[:2], 1), np.float32))


def _build_scenes(directory: Path, size: tuple[int, int], face_size: int) -> None:
    for index in range(3):
        scene = compose_scene(_list_portraits()[4 * index :][:4], size, face_size)
        cv2.imwrite(str(directory / f"{index}.jpg"), scene, _JPEG_OPTIONS)


def _build_raw_file(directory: Path, *, has_preview: bool) -> None:
    """Write a 12-megapixel DNG to `directory`, with a full-size embedded JPEG if `has_preview`."""
    pixels = cv2.cvtColor(compose_scene(_list_portraits()[:4], (4000, 3000), 800), cv2.COLOR_BGR2RGB)
    (directory / "0.dng").write_bytes(build_dng(pixels, preview=pixels if has_preview else None))


def _build_hd_frame(directory: Path) -> None:
    """Write the kiosk's frame to `directory`, enlarged to a height of 1080 pixels."""
    frame = _read_bgr(directory.parent / "kiosk/0.jpg")
    cv2.imwrite(str(directory / "0.jpg"), cv2.resize(frame, None, fx=1080 / len(frame), fy=1080 / len(frame)))


def _load_head_crops(face_count: int, face_size: int) -> list[ImageArray]:
    return [
        cv2.resize(_read_bgr(path)[40:210, 40:210], (face_size, face_size)) for path in _list_portraits()[:face_count]
    ]


def _build_crowd(directory: Path, row_count: int) -> None:
    heads = _load_head_crops(20 * row_count, 200)
    crowd = np.vstack([np.hstack(heads[row::row_count]) for row in range(row_count)])
    cv2.imwrite(str(directory / "0.jpg"), crowd, _JPEG_OPTIONS)


def _build_panorama(directory: Path, pixel_count: int) -> None:
    """Write an image of `pixel_count` pixels to `directory`: eight noisy scenes side by side, each with a face."""
    height = round(pixel_count**0.5 / 2)
    rng = np.random.default_rng(0)
    strips = []
    for path, head in zip(
        sorted((DATA_DIRECTORY / "no-faces").iterdir()), _load_head_crops(8, height // 5), strict=False
    ):
        strip = cv2.resize(_read_bgr(path), (height // 2, height), interpolation=cv2.INTER_CUBIC)
        top = rng.integers(height - len(head))
        strip[top : top + len(head), : len(head)] = head
        strips.append(_add_grain(strip, rng))
    cv2.imwrite(str(directory / "0.jpg"), np.hstack(strips), _JPEG_OPTIONS)


def _build_image_tree(directory: Path, image_count: int) -> None:
    """Copy `image_count` LFW images to one subdirectory per person. Every second pass over LFW is mirrored."""
    paths = sorted(DATA_DIRECTORY.glob("lfw/*/*.jpg"))
    for index in range(image_count):
        pass_index = index // len(paths)
        source = paths[index % len(paths)]
        person_directory = directory / "0" / source.parent.name
        person_directory.mkdir(parents=True, exist_ok=True)
        if pass_index % 2:
            cv2.imwrite(str(person_directory / f"{index}.jpg"), _read_bgr(source)[:, ::-1])
        else:
            shutil.copyfile(source, person_directory / f"{index}.jpg")


def _build_video(directory: Path, seconds: int) -> None:
    """Loop a door camera's clip (768x432, 10 frames per second) for `seconds`, without re-encoding."""
    with av.open(DATA_DIRECTORY / "video/one-by-one.mp4") as source, av.open(directory / "0.mp4", "w") as output:
        clip = source.streams.video[0]
        stream = output.add_stream_from_template(clip)
        for start in count(0, clip.duration):
            source.seek(0)
            for packet in filter(lambda packet: packet.size, source.demux(clip)):
                packet.pts = packet.pts + start
                packet.dts = packet.dts + start
                packet.stream = stream
                if packet.dts * clip.time_base >= seconds:
                    return
                output.mux(packet)


def _build_gallery(directory: Path, synthetic_count: int = 0) -> None:
    """Write a gallery of real people and of `synthetic_count` people who have embeddings but no crops."""
    engine = mien.Engine()
    path = directory / "0.db"
    portraits = _list_portraits()[:_ENROLLED_COUNT]
    with mien.Gallery(path, engine) as gallery:
        for index, portrait in enumerate(portraits):
            face = engine.main_face(portrait, guess=True)
            gallery.enroll(f"Person{index}", portrait, face=face)
    with (database := Database(path, create=False)).begin_write() as transaction:
        for index, embedding in enumerate(generate_embeddings(engine, 0, synthetic_count), _ENROLLED_COUNT + 1):
            person_id = transaction.people.get_or_create(f"Synthetic{index}")
            transaction.enrolled_faces.add(person_id, create_synthetic_sample(engine, embedding))
    database.close()
    with mien.Gallery(path, engine) as gallery:
        gallery.identify_faces([face])  # builds the index


def _build_linked_photos(directory: Path, image_count: int) -> None:
    """Create `image_count` hard links to one portrait under `directory`, 100 per subdirectory."""
    for index in range(image_count):
        if index % 100 == 0:
            subdirectory = directory / str(index // 100)
            subdirectory.mkdir()
            source_path = subdirectory / "0.jpg"
            shutil.copyfile(_list_portraits()[0], source_path)
        else:
            os.link(source_path, subdirectory / f"{index}.jpg")


def _build_library(directory: Path, photo_input: str) -> None:
    """Copy the gallery, add a synthetic face per file of `photo_input` and half as many visits, and name some groups.

    The audit log gets one entry per file.
    """
    paths = sorted((directory.parent / photo_input).glob("*/*.jpg"))
    engine = mien.Engine()
    Image.open(paths[0]).resize((48, 48)).save(crop := io.BytesIO(), "JPEG")
    with mien.Gallery(shutil.copy(directory.parent / "gallery/0.db", directory), engine) as gallery:
        library = mien.Library(gallery)
        recurring_count = max(40, len(paths) // 50)
        SyntheticPopulation(engine, len(paths), recurring_count).store(library, paths, crop.getvalue())
        SyntheticPopulation(engine, len(paths) // 2, recurring_count, seed=1).store(library, None, crop.getvalue())
        library.index(directory.parent / photo_input)
        with gallery.session.begin_library_write() as transaction:
            for _ in paths:
                transaction.audit_log.add_entry("key lobby", "POST /api/check-in")
        for index, group in enumerate(library.groups(cameras=True, limit=_NAMED_VISITOR_COUNT)):
            library.name(f"Visitor{index}", groups=[group.id])
        for index, group in enumerate(library.groups(limit=_NAMED_GROUP_COUNT)):
            library.name(f"Regular{index}", groups=[group.id])
        library.counts()


def _build_templates(directory: Path, template_count: int) -> None:
    engine = mien.Engine()
    templates = (
        mien.Template(embedding, BASELINE_CONDITIONS, 0.8, engine.pack.fingerprint)
        for embedding in generate_embeddings(engine, 0, 2 * template_count)
    )
    encoded_templates = [b64encode(template.to_bytes()).decode() for template in templates]
    (directory / "0.json").write_text(
        json.dumps({"probes": encoded_templates[:template_count], "references": encoded_templates[template_count:]})
    )


def _build_pair_list(directory: Path, pair_count: int) -> None:
    """Write `pair_count` pairs over only 40 images, so that the pair list dominates the run time."""
    entries = read_protocol("clean", "reference")[:20] + read_protocol("clean", "probe")[:20]
    paths = [path for _, path in entries]
    (directory / "pictures").mkdir()
    _copy_files(directory / "pictures", paths)
    pairs = np.random.default_rng(0).integers(len(paths), size=(pair_count, 2)).tolist()
    lines = [
        f"pictures/{probe}.jpg,pictures/{reference}.jpg,{probe % 20 == reference % 20}\n" for probe, reference in pairs
    ]
    (directory / "0.csv").write_text("".join(lines))


def _build_archive(directory: Path) -> None:
    with mien.Gallery(directory.parent / "gallery/0.db") as gallery:
        gallery.export_archive(directory / "0.zip")


def _build_stereo_pair(directory: Path) -> None:
    pair = directory / "0"
    pair.mkdir()
    boards = DATA_DIRECTORY / "twente/board"
    _run_mien("stereo", "calibrate", boards / "left", boards / "middle", "--square", "10", "-o", pair / "rig.json")
    for name, camera in (("left", "left"), ("right", "middle")):
        shutil.copyfile(DATA_DIRECTORY / f"twente/subject1/{camera}/0001.jpg", pair / f"{name}.jpg")


def _build_landmark_set(directory: Path) -> None:
    (directory / "0").mkdir()
    for path in sorted((DATA_DIRECTORY / "lfpw/trainset").iterdir())[:200]:
        shutil.copyfile(path, directory / "0" / path.name)


def _run_mien(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "mien", *arguments], check=True, stdout=subprocess.DEVNULL)


def _create_builders(scale: float) -> dict[str, Callable[[Path], object]]:
    def scale_count(base_count: int) -> int:
        return max(1, round(base_count * scale))

    return {
        "portrait": partial(_copy_files, paths=_list_portraits()[:30]),
        "masked": partial(_copy_files, paths=[path for _, path in read_protocol("mask", "probe")[:10]]),
        "night": partial(_copy_files, paths=sorted((DATA_DIRECTORY / "night").iterdir())[:3]),
        "1080p": partial(_build_scenes, size=(1920, 1080), face_size=240),
        "12mp": partial(_build_scenes, size=(4000, 3000), face_size=800),
        "raw_preview": partial(_build_raw_file, has_preview=True),
        "raw_sensor": partial(_build_raw_file, has_preview=False),
        "kiosk": partial(_copy_files, paths=[DATA_DIRECTORY / "nuaa/live/0001/1.jpg"]),
        "hd_kiosk": _build_hd_frame,
        "folder": partial(_build_image_tree, image_count=60),
        "clip": partial(_build_video, seconds=10),
        "gallery": _build_gallery,
        "archive": _build_archive,
        "boards": lambda directory: (directory / "0").symlink_to((DATA_DIRECTORY / "twente/board").resolve()),
        "pair": _build_stereo_pair,
        "labelled": _build_landmark_set,
        "aam": lambda directory: _run_mien("train", "aam", directory.parent / "labelled/0", "-o", directory / "0.npz"),
        "crowd": partial(_build_crowd, row_count=scale_count(10)),
        "panorama": partial(_build_panorama, pixel_count=scale_count(100_000_000)),
        "batch": partial(_build_image_tree, image_count=scale_count(2_000)),
        "large_folder": partial(_build_image_tree, image_count=scale_count(600)),
        "long_clip": partial(_build_video, seconds=scale_count(100)),
        "photos": partial(_build_linked_photos, image_count=2_000),
        "many_photos": partial(_build_linked_photos, image_count=scale_count(20_000)),
        "library": partial(_build_library, photo_input="photos"),
        "large_library": partial(_build_library, photo_input="many_photos"),
        "templates": partial(_build_templates, template_count=100),
        "many_templates": partial(_build_templates, template_count=min(scale_count(1000), 1000)),
        "pairs": partial(_build_pair_list, pair_count=6_000),
        "many_pairs": partial(_build_pair_list, pair_count=scale_count(60_000)),
        "large_gallery": partial(_build_gallery, synthetic_count=max(0, scale_count(100_000) - _ENROLLED_COUNT)),
    }


def build_inputs(input_root: Path, scale: float, requested_names: Sequence[str]) -> None:
    """Build those of `requested_names` that are missing from `input_root`, with the large ones sized by `scale`.

    Inputs that contain embeddings are rebuilt when the weights have changed.
    """
    fingerprint_path = input_root / "weights"
    fingerprint = mien.Engine().pack.fingerprint
    if not fingerprint_path.exists() or fingerprint_path.read_text() != fingerprint:
        for name in _WEIGHT_DEPENDENT_INPUTS:
            shutil.rmtree(input_root / name, ignore_errors=True)
        fingerprint_path.write_text(fingerprint)
    required_names = {
        "portrait",
        "kiosk",
        "gallery",
        *requested_names,
        *(_DEPENDENCIES[name] for name in requested_names if name in _DEPENDENCIES),
    }
    for name, builder in _create_builders(scale).items():
        if name in required_names and not (input_root / name).exists():
            staging_directory = input_root / "staging"
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            builder(staging_directory)
            staging_directory.rename(input_root / name)


if __name__ == "__main__":
    build_inputs(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
