"""Generate src/mien/stereo/mean_face.npz from ICT-FaceKit's mean face: `python -m benchmarks.stereo_mean_face`."""

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from benchmarks.stereo_scenes import EYE_MIDPOINT, sample_ict_shape
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex
from mien.geometry.render import rasterize
from mien.io.files import save_arrays
from mien.stereo.shape import MEAN_FACE_PATH

_RADIUS_MM = 100
_SPACING_MM = 5
_BLUR_SIGMA = 3  # approximates the smoothing of window-based matching


def main() -> None:
    vertices, triangles, landmarks = sample_ict_shape()
    scale = 1 / abs(SimilarityTransform.fit(as_complex(MEAN_LANDMARKS), as_complex(landmarks)).scale)
    raster = rasterize(
        (vertices - EYE_MIDPOINT) * scale + EYE_MIDPOINT + (_RADIUS_MM, _RADIUS_MM, 0),
        triangles,
        (2 * _RADIUS_MM + 1,) * 2,
    )
    nearest = distance_transform_edt(~raster.covered, return_distances=False, return_indices=True)
    depth = gaussian_filter(raster.scatter(raster.depths)[tuple(nearest)], _BLUR_SIGMA)
    y, x = np.indices(depth.shape) - _RADIUS_MM
    # From the brows to the lower lip: the hair, jaw and outline are unreliable.
    mask = (x % _SPACING_MM == 0) & (y % _SPACING_MM == 0) & (np.abs(x / 54) ** 3 + np.abs((y + 8) / 62) ** 3 <= 1)
    gradient_y, gradient_x = np.gradient(depth)
    normals = np.stack([gradient_x, gradient_y, -np.ones_like(depth)], axis=-1)[mask]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    arrays = {"points": np.stack([x, y, depth], axis=-1)[mask], "normals": normals}
    save_arrays(MEAN_FACE_PATH, "mean face", {name: array.astype(np.float16) for name, array in arrays.items()})


if __name__ == "__main__":
    main()
