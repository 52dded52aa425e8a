"""Derive the 3D landmark model and the mean face surface from ICT-FaceKit.

python -m training.ict ICT-FACE.npz
"""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mien.classic import surface
from mien.classic.aam.ict import MODEL_KIND, MODEL_PATH, get_anchors
from mien.classic.subspace import Subspace
from mien.geometry.head import MEAN_LANDMARKS
from mien.geometry.render import Mesh
from mien.geometry.sphere import unwrap_mesh, wrap_distances
from mien.io.files import save_arrays

CREDIT = "Derived from ICT-FaceKit (Li et al. 2020), copyright USC Institute for Creative Technologies, MIT licence."
ICT_TO_HEAD_SCALE = np.array([10, -10, -10])
"""Converts ICT's centimeters, with y up and z toward the viewer, to head coordinates."""
_SURFACE_SIZE = 81


def build_landmark_model(mesh_path: Path) -> Subspace:
    """Return the PCA model of the 68 landmarks of the ICT-FaceKit model at `mesh_path`."""
    with np.load(mesh_path) as ict:
        landmark_indices = ict["landmarks68"]
        mean = ict["mean"][landmark_indices] * ICT_TO_HEAD_SCALE
        modes = ict["identity_modes"][:, landmark_indices] * ICT_TO_HEAD_SCALE
    _, singular_values, components = np.linalg.svd(modes.reshape(len(modes), -1).astype(float), full_matrices=False)
    arrays = ((mean - mean.mean(axis=0)).ravel(), components, singular_values**2)
    return Subspace(*(array.astype(np.float32) for array in arrays))


def build_mean_surface(mesh_path: Path) -> dict[str, Any]:
    """Return the mean face at `mesh_path` in head coordinates, from hairline to chin, with eyes and mouth closed."""
    with np.load(mesh_path) as ict:
        vertices = ict["mean"] * ICT_TO_HEAD_SCALE
        triangles = ict["triangles"].astype(int)
        landmark_indices = ict["landmarks68"]
    vertices += (MEAN_LANDMARKS[:2] - get_anchors(vertices[landmark_indices])[:2]).mean(axis=0)
    cap_triangles = []
    for contour in (landmark_indices[36:42], landmark_indices[42:48], landmark_indices[60:68]):
        cap_triangles += [(contour[0], *edge) for edge in pairwise(contour[1:])]
    depth = unwrap_mesh(Mesh(vertices, np.vstack([triangles, cap_triangles]), 0 * vertices), _SURFACE_SIZE).depth
    is_missing = np.isinf(depth)
    distances = cv2.inpaint(np.where(is_missing, 0, -depth), is_missing.view(np.uint8), 2, cv2.INPAINT_NS)
    distances = cv2.GaussianBlur((distances + distances[:, ::-1]) / 2, (0, 0), 0.6)
    _, y, z = np.moveaxis(wrap_distances(distances), 2, 0)
    # In side view, the outline runs from the hairline, past the front of the ear, to below the chin.
    face_mask = (((y + 8) / np.where(y < -8, 92, 94)) ** 2 + (np.maximum(z + 35, 0) / 66) ** 2) < 1
    return {
        "distances": distances.astype(np.float16),
        "kept": face_mask,
        "landmarks": vertices[landmark_indices].astype(np.float32),
    }


if __name__ == "__main__":
    save_arrays(MODEL_PATH, MODEL_KIND, build_landmark_model(Path(sys.argv[1])).to_arrays("ict") | {"credit": CREDIT})
    save_arrays(surface.SURFACE_PATH, surface.SURFACE_KIND, build_mean_surface(Path(sys.argv[1])) | {"credit": CREDIT})
