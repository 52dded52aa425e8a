"""Render the header figure of each method's page: `python -m benchmarks.pictures [NAME...]`.

The inputs are the bundled samples, the shipped FairFace composites and Lee Perry-Smith's head; no test set is used.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw
from trimesh import Trimesh

import mien
from benchmarks import stereo_scenes as scenes
from benchmarks.ict import sample_identity
from benchmarks.scan import measure_scan_errors
from mien.appearance.fitting import draw_fits, fit_faces
from mien.arrays import FloatArray, ImageArray
from mien.classic.aam import AppearanceFitter, AppearanceModel
from mien.classic.aam.ict import get_anchors
from mien.classic.aam.result import render_view
from mien.classic.aam.training import build_mesh_examples, sample_extra_shapes
from mien.classic.ica.detector import IcaDetector
from mien.classic.ica.patches import extract_face_patches
from mien.classic.ica.training import draw_basis_images
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import fit_head
from mien.geometry.render import Mesh
from mien.io.files import ArrayArchive
from mien.io.images import LazyImage
from mien.scoring.defaults import COMPOSITES_PATH
from mien.stereo.merging import merge_scans

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs/methods/pictures"
SAMPLE_DIRECTORY = Path(mien.__file__).parent / "samples"
COLLINS_PATH = SAMPLE_DIRECTORY / "people/Eileen Collins.jpg"
OBAMA_PATH = SAMPLE_DIRECTORY / "people/Barack Obama.jpg"
DARK_IMAGE_PATH = SAMPLE_DIRECTORY / "photos/speech-in-the-dark.jpg"
_HEAD_TEMPLATE = AlignmentTemplate.from_extent(256, 260)
_CAPTION_HEIGHT = 30

type Tiles = dict[str, ImageArray]
"""A figure's images, keyed by caption."""


def make_head_cropper(engine: mien.Engine, image: Path | ImageArray) -> Callable[[ImageArray], ImageArray]:
    """Return a function that crops the head that `engine` finds in `image` from any image with the same geometry."""
    transform = engine.find(image)[0].head.crop_transform
    return lambda pixels: _HEAD_TEMPLATE.warp(pixels, transform)


def load_composites() -> list[tuple[LazyImage, FloatArray]]:
    """Return the shipped composite faces with their landmarks."""
    archive = ArrayArchive(COMPOSITES_PATH, "composites")
    images = [LazyImage(jpeg.tobytes()) for jpeg in np.split(archive["pictures"], archive["ends"][:-1])]
    return list(zip(images, archive["landmarks"].astype(float), strict=True))


def render_aam_tiles(engine: mien.Engine) -> Tiles:
    rng = np.random.default_rng(0)
    examples = []
    frontal = [(image, landmarks) for image, landmarks in load_composites() if abs(fit_head(landmarks).yaw) < 5]
    for image, landmarks in frontal[:: max(1, len(frontal) // 24)]:
        vertices, triangles, landmark_indices = sample_identity(rng)
        affine = np.linalg.lstsq(
            np.column_stack([get_anchors(vertices[landmark_indices])[:, :2], np.ones(5)]), landmarks
        )[0]
        head = Mesh(vertices, triangles, None, image.pixels, vertices[:, :2] @ affine[:2] + affine[2])
        examples += build_mesh_examples(engine, head, vertices[landmark_indices], rng)[:3]
    model = AppearanceModel.fit(examples, extra_shapes=sample_extra_shapes(len(examples)))
    pixels = LazyImage(COLLINS_PATH).pixels
    (fit,) = fit_faces(engine, AppearanceFitter(model), pixels)
    crop_head = make_head_cropper(engine, pixels)
    rotated_tiles = {"turned left": fit.render(-35), "turned right": fit.render(35)}
    return {"the photograph": crop_head(pixels), "the fit": crop_head(draw_fits(pixels, [fit]))} | rotated_tiles


def render_scan_tiles(engine: mien.Engine) -> Tiles:
    head = scenes.load_scanned_head(engine)
    scans_by_yaw = {str(yaw): measure_scan_errors(engine, scenes.DOOR_RIG, head, yaw)[1] for yaw in (0, -30, 30)}
    merged = merge_scans(engine, scans_by_yaw)
    normals = Trimesh(merged.vertices, merged.triangles, process=False).vertex_normals
    untextured = Mesh(
        merged.vertices, merged.triangles, np.abs(normals @ (0.35, -0.4, -0.85))[:, None].repeat(3, 1) * 240
    )
    return {
        "one scan": render_view(scans_by_yaw["0"], 0, 0),
        "three, merged": render_view(merged, 0, 0),
        "from the side": render_view(merged, 35, 0),
        "the shape alone": render_view(untextured, 35, 0),
    }


def render_cylinder_tiles(engine: mien.Engine) -> Tiles:
    head = scenes.position_mesh(scenes.load_scanned_head(engine), (0, -20, 500), 35)
    rng = np.random.default_rng(0)
    view = scenes.render_views(scenes.build_rig(1, 0, (512, 512), 900), [head], rng, noise=1)[0]
    return {
        "turned by 35 degrees": make_head_cropper(engine, view)(view),
        "published": mien.frontalize(engine, view, method="published"),
        "surface": mien.frontalize(engine, view),
    }


def render_kpca_tiles(engine: mien.Engine) -> Tiles:
    pixels = LazyImage(OBAMA_PATH).pixels
    crop_head = make_head_cropper(engine, OBAMA_PATH)
    face = engine.main_face(pixels)
    eyes = face.landmarks[:2].mean(axis=0)
    mouth = face.landmarks[3:].mean(axis=0)
    eye_to_mouth_distance = float(np.linalg.norm(mouth - eyes))
    ellipse = (
        tuple(mouth + (mouth - eyes) / 8),
        (2.3 * eye_to_mouth_distance, 1.7 * eye_to_mouth_distance),
        face.pose.roll,
    )
    masked = cv2.ellipse(pixels.copy(), ellipse, (170, 205, 235), -1, cv2.LINE_AA)
    restored_tiles = {
        method: crop_head(mien.restore(engine, masked, method=method).pixels)
        for method in ("published", "linear", "blended")
    }
    return {"covered": crop_head(masked)} | restored_tiles | {"the original": crop_head(pixels)}


def render_ica_tiles(engine: mien.Engine) -> Tiles:
    patches = []
    for image, landmarks in load_composites():
        patches.extend(extract_face_patches(image, [fit_head(landmarks)]))
    return {
        f"--principal {principal}": draw_basis_images(IcaDetector.fit(patches, principal=principal, components=35))
        for principal in (40, 200)
    }


def render_low_light_tiles(engine: mien.Engine) -> Tiles:
    crop_head = make_head_cropper(engine, DARK_IMAGE_PATH)
    published = mien.enhance(mien.Engine(light="published"), DARK_IMAGE_PATH)
    return {
        "dark": crop_head(LazyImage(DARK_IMAGE_PATH).pixels),
        "published": crop_head(published),
        "auto": crop_head(mien.enhance(engine, DARK_IMAGE_PATH)),
    }


def save_figure(tiles: Tiles, path: Path) -> None:
    """Write `tiles` to `path`, side by side and above their captions."""
    figure = Image.fromarray(
        np.hstack([np.pad(tile, ((0, _CAPTION_HEIGHT), (2, 2), (0, 0))) for tile in tiles.values()])
    )
    for index, caption in enumerate(tiles):
        caption_center = (index + 0.5) * figure.width / len(tiles), figure.height - _CAPTION_HEIGHT / 2
        ImageDraw.Draw(figure).text(caption_center, caption, "white", anchor="mm", font_size=16)
    figure.save(path, quality=88, optimize=True)


FIGURES = {
    "aam": render_aam_tiles,
    "scans": render_scan_tiles,
    "cylinder": render_cylinder_tiles,
    "kpca": render_kpca_tiles,
    "ica": render_ica_tiles,
    "low-light": render_low_light_tiles,
}

if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name in sys.argv[1:] or FIGURES:
        save_figure(FIGURES[name](mien.Engine()), OUTPUT_DIRECTORY / f"{name}.jpg")
