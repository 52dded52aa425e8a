"""Fitting an appearance model to detected faces, and classifying and drawing the fits."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mien.arrays import ImageArray
from mien.classic.aam import AppearanceFit, AppearanceFitter, AppearanceModel, Parameters
from mien.classic.aam.model import Comparison
from mien.classic.aam.result import render_view
from mien.engine import Engine
from mien.errors import FaceError
from mien.geometry.render import Mesh
from mien.io.images import ImageSource, LazyImage

_RENDER_POSES = ((-60, 0), (-30, 0), (0, 0), (30, 0), (60, 0), (0, 30), (0, -30))  # (yaw, pitch)
_CONVERGED_COLOUR = (0, 230, 150)
_FAILED_COLOUR = (255, 120, 0)
_FRACTION_BITS = 4


def fit_faces(engine: Engine, fitter: AppearanceFitter, image: ImageSource) -> list[AppearanceFit]:
    """Fit every face in an image.

    Args:
        engine: detects the faces.
        fitter: holds the model.
        image: a path, bytes, an open file, a PIL image or an RGB array.

    Returns:
        One fit per face, largest first.

    Raises:
        PictureError: if the image cannot be read.
    """
    image = LazyImage.from_source(image)
    return [fitter(image.pixels, fitter.initialize_shape(detection.landmarks)) for detection in engine.find(image)]


def fit_main_face(engine: Engine, fitter: AppearanceFitter, path: Path) -> Parameters:
    """Return the parameters that `fitter` gives for the main face that `engine` detects in the image at `path`.

    Raises:
        FaceError: if there is no face, or the fit does not converge.
    """
    image = LazyImage(path)
    fit = fitter(image.pixels, fitter.initialize_shape(engine.main_face(image).landmarks))
    if not fit.converged:
        raise FaceError(f"The fit to {path} did not converge: {fit.fit_2d.problem}; use a more frontal image.")
    return fit.parameters


@dataclass(frozen=True)
class NearestNeighbourClassifier:
    """The paper's recogniser. It has no threshold, so an impostor gets a name too."""

    model: AppearanceModel
    comparison: Comparison
    references: list[tuple[str, Parameters]]

    def find_nearest(self, fit: AppearanceFit) -> tuple[str, float] | tuple[None, None]:
        """Return the nearest reference's name and its distance or angle, or (None, None) if `fit` did not converge."""
        if not (fit.converged and self.references):
            return None, None
        names, parameters = zip(*self.references, strict=True)
        (distances,) = self.model.compare([fit.parameters], parameters, *self.comparison)
        return names[distances.argmin()], float(distances.min())


def draw_fits(pixels: ImageArray, fits: list[AppearanceFit]) -> ImageArray:
    """Draw the triangles of `fits` on a copy of the image `pixels`: green if converged, and orange otherwise."""
    overlay = pixels.copy()
    for fit in fits:
        triangles = (fit.landmarks[fit.model.triangles] * 2**_FRACTION_BITS).round().astype(np.int32)
        colour = _CONVERGED_COLOUR if fit.converged else _FAILED_COLOUR
        thickness = 1 + int(np.ptp(fit.landmarks[:, 0]) / 400)
        cv2.polylines(overlay, list(triangles), True, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)
    return cv2.addWeighted(overlay, 0.6, pixels, 0.4, 0)


def render_views(mesh: Mesh) -> ImageArray:
    """Render `mesh` at seven poses, concatenated horizontally."""
    return np.hstack([render_view(mesh, yaw, pitch) for yaw, pitch in _RENDER_POSES])
