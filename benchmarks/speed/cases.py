"""The benchmark cases. A feature's Python workload is the method `run_FEATURE` in workloads.py."""

from pathlib import Path
from typing import NamedTuple


class FeatureSpec(NamedTuple):
    """How to run a feature.

    In `command` and `request`, {sample} is the input path, {inputs} the root of all inputs, and {run} counts from 1.
    {image} is the sample, or a kiosk's frame if the sample is a database.
    """

    inputs: str
    """Space-separated input names: usually one of typical size, and one ten times as large."""
    command: str = ""
    request: str = ""
    """A method, a route, and fields in HTTPie syntax: a=text, a=@file, a:=json, or @file for a whole JSON body.

    A directory is sent as one request per file.
    """
    peers: str = ""
    """The inputs on which the peers are also measured."""
    max_runs: int = 15
    """Lower for a feature that consumes its input, such as the library's named people."""


_IMAGES = "portrait 1080p 12mp crowd"
_REFERENCE = "{inputs}/portrait/1.jpg"
_PAIR = "{sample}/rig.json {sample}/left.jpg {sample}/right.jpg"
_PAIR_FIELDS = "rig=@{sample}/rig.json left=@{sample}/left.jpg right=@{sample}/right.jpg"
_DIRECTORIES = "folder large_folder"
_CLIPS = "clip long_clip"
_GALLERIES = "gallery large_gallery"
_LIBRARIES = "library large_library"

SUITES = {
    "faces": {
        "analyze": FeatureSpec(
            f"{_IMAGES} panorama", "detect {sample} --json", "POST /api/detect image=@{sample}", _IMAGES
        ),
        "raw": FeatureSpec("raw_preview raw_sensor", "detect {sample} --json", "POST /api/detect image=@{sample}"),
        "liveness": FeatureSpec(
            "portrait 12mp", "detect {sample} --liveness", "POST /api/detect?liveness=true image=@{sample}"
        ),
        "verify": FeatureSpec(
            "portrait", f"verify {{sample}} {_REFERENCE}", f"POST /api/verify first=@{{sample}} second=@{_REFERENCE}"
        ),
        "identify": FeatureSpec(
            f"portrait crowd {_DIRECTORIES}", "identify {sample} --json", "POST /api/identify image=@{sample}"
        ),
        "compreface": FeatureSpec("portrait crowd", request="POST /api/v1/recognition/recognize file=@{sample}"),
        "templates": FeatureSpec("portrait crowd", request="POST /api/templates image=@{sample}"),
        "score": FeatureSpec("templates many_templates", request="POST /api/score @{sample}"),
    },
    "gallery": {
        "enroll": FeatureSpec(
            "portrait",
            "enroll --name New{run} {sample} --force",
            "POST /api/enroll name=New{run} force=true image=@{sample}",
        ),
        "enroll_folder": FeatureSpec("folder", "enroll {sample} --gallery {run}.db"),
        "search": FeatureSpec(_GALLERIES, f"identify {_REFERENCE} --json", f"POST /api/identify image=@{_REFERENCE}"),
        "people": FeatureSpec("large_gallery", "people", "GET /api/people"),
        "forget": FeatureSpec(
            f"{_GALLERIES} large_library", "forget Person{run}", "DELETE /api/people?name=Person{run}"
        ),
        "export": FeatureSpec("gallery", "export {run}.zip"),
        "import_archive": FeatureSpec("archive", "import {sample} --gallery {run}.db"),
        "reindex": FeatureSpec("gallery", "reindex"),
    },
    "library": {
        "index": FeatureSpec(_DIRECTORIES, "index {sample} --gallery {run}.db"),
        "index_unchanged": FeatureSpec(_LIBRARIES, "index"),
        "groups": FeatureSpec(_LIBRARIES, request="GET /api/library/groups"),
        "name": FeatureSpec(_LIBRARIES, request="POST /api/library/name name=New{run} groups:=[{run}0]"),
        "find": FeatureSpec(_LIBRARIES, "find Regular0 --json", "GET /api/library/photos?name=Regular0&limit=1000"),
        "find_like": FeatureSpec(
            _LIBRARIES, f"find --like {_REFERENCE}", f"POST /api/library/photos image=@{_REFERENCE}"
        ),
        "tag": FeatureSpec(_LIBRARIES, "tag"),
        "cluster": FeatureSpec(_DIRECTORIES, "cluster {sample} -o {run}"),
    },
    "changes": {
        "draw_face": FeatureSpec(_LIBRARIES, request="POST /api/library/photos/{run}/faces box:=[0,0,60,60]"),
        "undo": FeatureSpec(_LIBRARIES, "undo", "POST /api/library/undo", max_runs=3),
        "remove_person": FeatureSpec(
            _LIBRARIES, "remove Regular{run}", 'POST /api/people/remove name:="Regular{run}"', max_runs=2
        ),
        "forget_photographed": FeatureSpec(
            _LIBRARIES, "forget Regular{run}", "DELETE /api/people?name=Regular{run}", max_runs=2
        ),
        "export_photos": FeatureSpec(
            _LIBRARIES, "find Regular0 --export {run}", "GET /api/library/export?name=Regular0"
        ),
    },
    "access": {
        "check_in": FeatureSpec("kiosk hd_kiosk large_library", request="POST /api/check-in camera=a image=@{image}"),
        "attendance": FeatureSpec(_LIBRARIES, "events --daily", "GET /api/events/daily"),
        "create_key": FeatureSpec(
            _LIBRARIES, "keys create key{run} --scope read", 'POST /api/keys name=key{run} scopes:=["read"]'
        ),
        "audit": FeatureSpec(_LIBRARIES, "audit --limit 100", "GET /api/audit"),
    },
    "page": {
        "revision": FeatureSpec(_LIBRARIES, request="GET /api/revision"),
        "questions": FeatureSpec(_LIBRARIES, request="GET /api/library/questions"),
        "library_people": FeatureSpec(_LIBRARIES, request="GET /api/library/people"),
        "face_portrait": FeatureSpec(_LIBRARIES, request="GET /api/library/faces/{run}/portrait"),
        "preview_forget": FeatureSpec(
            _LIBRARIES, "forget Regular0 --dry-run", "GET /api/people/forget-preview?name=Regular0"
        ),
    },
    "cameras": {
        "watch": FeatureSpec(_CLIPS, "identify {sample} --json"),
        "camera": FeatureSpec(_CLIPS),
        "record": FeatureSpec(_LIBRARIES),
        "events": FeatureSpec(_LIBRARIES, "events --limit 100 --json", "GET /api/events"),
    },
    "jobs": {
        "evaluate": FeatureSpec(f"{_DIRECTORIES} pairs many_pairs", "evaluate {sample}"),
        "calibrate": FeatureSpec(_DIRECTORIES, "calibrate {sample} -o {run}.npz"),
        "enhance": FeatureSpec("night 12mp", "enhance {sample} -o {run}.jpg", "POST /api/enhance image=@{sample}"),
        "restore": FeatureSpec("masked crowd", "restore {sample} -o {run}.jpg", "POST /api/restore image=@{sample}"),
        "frontalize": FeatureSpec("portrait crowd", "frontalize {sample} -o {run}.jpg"),
        "anonymize": FeatureSpec("1080p 12mp", "anonymize {sample} -o {run}.jpg"),
        "anonymize_video": FeatureSpec("clip", "anonymize {sample} -o {run}.mp4"),
    },
    "methods": {
        "stereo_calibrate": FeatureSpec(
            "boards", "stereo calibrate {sample}/left {sample}/middle --square 10 -o {run}.json"
        ),
        "stereo_analyze": FeatureSpec("pair", f"stereo analyze {_PAIR}", f"POST /api/stereo/analyze {_PAIR_FIELDS}"),
        "stereo_identify": FeatureSpec("pair", f"stereo identify {_PAIR}", f"POST /api/stereo/identify {_PAIR_FIELDS}"),
        "stereo_scan": FeatureSpec("pair", f"stereo scan {_PAIR} -o {{run}}.ply"),
        "train_eigenfaces": FeatureSpec("folder", "train eigenfaces {sample} -o {run}.npz"),
        "train_kpca": FeatureSpec("folder", "train kpca {sample} -o {run}.npz"),
        "train_ica": FeatureSpec("labelled", "train ica {sample} -o {run}.npz"),
        "train_aam": FeatureSpec("labelled", "train aam {sample} -o {run}.npz"),
        "fit": FeatureSpec("portrait", "fit {inputs}/aam/0.npz {sample}"),
    },
}
FEATURES: dict[str, FeatureSpec] = {}
CASES: dict[str, str] = {}
"""Maps each case, written FEATURE/INPUT, to its suite."""
for suite_name, suite in SUITES.items():
    FEATURES |= suite
    for feature_name, feature in suite.items():
        CASES |= {f"{feature_name}/{input_name}": suite_name for input_name in feature.inputs.split()}

BREAKDOWN_INPUTS = "portrait", "1080p", "12mp"
SCALING_CASES = {"library": "identify/large_folder", "command": "identify/batch"}  # CLI start-up uses one core


def list_samples(input_directory: Path) -> list[Path]:
    """Return the samples in `input_directory`, without search indexes and the images of pair lists."""
    return sorted(
        path for path in input_directory.iterdir() if not path.name.endswith("-index") and path.name != "pictures"
    )


def get_image(input_root: Path, sample: Path) -> Path:
    """Return `sample`, or a kiosk's frame under `input_root` if `sample` is a database."""
    return input_root / "kiosk/0.jpg" if sample.suffix == ".db" else sample


def list_images(sample: Path) -> list[Path]:
    """Return the JPEG files under `sample` if it is a directory, and otherwise `sample` itself."""
    return sorted(sample.rglob("*.jpg")) if sample.is_dir() else [sample]
