"""Simulation of presentation attacks: a print or a screen that is held in front of a background."""

from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.types import Box

CANVAS_SIZE = (256, 192)  # width and height in pixels


class Scene(NamedTuple):
    """RGB `pixels`, and the `box` of one face in them."""

    pixels: ImageArray
    box: Box


def _sample_placement(box: Box, rng: np.random.Generator, max_tilt: float) -> tuple[FloatArray, Box]:
    """Return a homography that moves `box` onto the canvas, and its new box. `max_tilt` limits the perspective."""
    face_height = CANVAS_SIZE[1] / rng.uniform(1.7, 3.6)
    scale = face_height / box.height
    center_x, center_y = np.multiply(CANVAS_SIZE, rng.uniform(0.4, 0.6, 2))
    angle = rng.normal(0, 0.09)
    tilt_x, tilt_y = rng.uniform(-max_tilt, max_tilt, 2) / face_height
    to_origin = np.array([[1, 0, -(box.x0 + box.x1) / 2], [0, 1, -(box.y0 + box.y1) / 2], [0, 0, 1]])
    cos = scale * np.cos(angle)
    sin = scale * np.sin(angle)
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    perspective = np.array([[1, 0, 0], [0, 1, 0], [tilt_x, tilt_y, 1]])
    to_center = np.array([[1, 0, center_x], [0, 1, center_y], [0, 0, 1]])
    half_width = box.width * scale / 2
    half_height = face_height / 2
    new_box = Box(center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height)
    return to_center @ perspective @ rotation @ to_origin, new_box


def _composite(layer: FloatArray, alpha: FloatArray, homography: FloatArray, background: ImageArray) -> FloatArray:
    """Return `layer` with opacity `alpha`, warped by `homography` over `background` at the canvas's size."""
    warped = cv2.warpPerspective(layer, homography, CANVAS_SIZE, borderMode=cv2.BORDER_REPLICATE)
    warped_alpha = cv2.warpPerspective(alpha, homography, CANVAS_SIZE)
    canvas = cv2.resize(background, CANVAS_SIZE).astype(np.float32)
    return cv2.blendLinear(warped, canvas, warped_alpha, 1 - warped_alpha)


def _reproduce_tones(photo: FloatArray, is_screen: bool, rng: np.random.Generator) -> FloatArray:
    """Return `photo` with the flat tone, blur and glare of a reproduction, and with moire if `is_screen`."""
    height, width = photo.shape[:2]
    black_level = rng.uniform(0, 60)
    white_level = rng.uniform(200, 330) if is_screen else rng.uniform(140, 260)
    tint = np.exp(rng.normal(0, 0.07, 3)).astype(np.float32)
    photo = (photo / 255) ** rng.uniform(0.7, 1.4) * (white_level - black_level) * tint + black_level
    photo = cv2.GaussianBlur(photo, (0, 0), rng.uniform(0.002, 0.012) * height)
    glare = rng.normal(-10, 25, (4, 4)).astype(np.float32)
    photo += cv2.resize(glare, (width, height), interpolation=cv2.INTER_CUBIC).clip(min=0)[..., None]
    if is_screen and rng.random() < 0.5:
        rows, columns = np.ogrid[:height, :width]
        row_frequency, column_frequency = rng.uniform(-1, 1, 2)
        photo *= 1 + rng.uniform(0, 0.08) * np.sin(rows * row_frequency + columns * column_frequency)[..., None]
    return photo.clip(0, 255)


def simulate_spoof(source: Scene, background: ImageArray, rng: np.random.Generator) -> Scene:
    """Return a print or a screen that shows the face of `source`, held in front of `background`."""
    box = source.box
    margins = rng.uniform(0.2, 0.9, 4) * box.height
    left = max(0, round(box.x0 - margins[0]))
    top = max(0, round(box.y0 - margins[1]))
    photo = source.pixels[top : round(box.y1 + margins[2]), left : round(box.x1 + margins[3])].astype(np.float32)
    is_screen = rng.random() < 0.5
    photo = _reproduce_tones(photo, is_screen, rng)

    has_border = is_screen or rng.random() < 0.5
    border_width = round(rng.uniform(0.03, 0.2) * box.height) if has_border else 0
    border_level = rng.uniform(5, 50) if is_screen and rng.random() < 0.8 else rng.uniform(150, 250)
    medium = cv2.copyMakeBorder(photo, *[border_width] * 4, cv2.BORDER_CONSTANT, value=(border_level,) * 3)
    offset = (left - border_width, top - border_width) * 2
    homography, new_box = _sample_placement(Box(*np.subtract(box, offset)), rng, max_tilt=0.12)
    height, width = medium.shape[:2]
    canvas = _composite(medium, np.ones((height, width), np.float32), homography, background)

    skin_color = np.multiply((1, 0.75, 0.62), rng.uniform(70, 230)).tolist()
    for _ in range(rng.integers(4)):  # fingers on the left and right edges
        edge_point = np.array([[[rng.choice([0, width]), rng.uniform(0.3, 1) * height]]])
        center = cv2.perspectiveTransform(edge_point, homography).ravel().tolist()
        axes = (0.5 * new_box.height, 0.15 * new_box.height)
        cv2.ellipse(canvas, (center, axes, rng.uniform(-50, 50)), skin_color, cv2.FILLED)
    return Scene(canvas.astype(np.uint8), new_box)


def extend_portrait(source: Scene, background: ImageArray, rng: np.random.Generator) -> Scene:
    """Return the tightly cropped portrait `source`, blended into `background` without a visible edge."""
    height, width = source.pixels.shape[:2]
    vertical = np.hanning(height).astype(np.float32)
    horizontal = np.hanning(width).astype(np.float32)
    alpha = (6 * np.outer(vertical, horizontal)).clip(max=1)
    homography, new_box = _sample_placement(source.box, rng, max_tilt=0)
    return Scene(_composite(source.pixels.astype(np.float32), alpha, homography, background).astype(np.uint8), new_box)
