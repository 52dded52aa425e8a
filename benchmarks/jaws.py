"""The gain from the jaw shape model: `python -m benchmarks.jaws`, on LFPW's test faces."""

from unittest.mock import patch

import cv2
import numpy as np

import mien
from benchmarks.data import DATA_DIRECTORY
from mien.geometry.head import as_complex
from mien.io.images import LazyImage
from mien.io.landmarks import read_landmarks
from mien.restoration.jaw import DIRECTIONS, generate_training_shapes, normalize_landmarks, predict_jaw_outline

_JAW_LANDMARKS = slice(2, 15)
_NOSE_LANDMARK = 29


def main() -> None:
    engine = mien.Engine()
    inputs = generate_training_shapes()[:, : -len(DIRECTIONS)]
    targets = generate_training_shapes()[:, -len(DIRECTIONS) :]
    regression = np.linalg.lstsq(np.column_stack([inputs, np.ones(len(inputs))]), targets, rcond=1e-6)[0]
    errors = []
    psnrs = []
    for path in sorted((DATA_DIRECTORY / "lfpw/testset").glob("*.jpg")):
        pixels = LazyImage(path).pixels
        points = read_landmarks(path.with_suffix(".pts"))
        hull = cv2.convexHull(np.vstack([points[_JAW_LANDMARKS], points[_NOSE_LANDMARK]]).round().astype(np.int32))
        mask = cv2.dilate(cv2.fillConvexPoly(np.zeros(pixels.shape[:2], np.uint8), hull, (1,)), np.ones((13, 13))) > 0
        occluded = np.where(mask[..., None], np.uint8([170, 205, 235]), pixels)
        for face in engine.find(occluded)[:1]:
            transform, sample = normalize_landmarks(face.landmarks)
            expected_jaw, predicted_jaw = (
                (as_complex(values) - transform.centre) / transform.scale
                for values in (points[_JAW_LANDMARKS], predict_jaw_outline(face.landmarks))
            )
            predicted_radii = targets.mean(axis=0), np.append(sample, 1) @ regression, np.abs(predicted_jaw)
            interpolated_radii = [
                np.interp(np.angle(expected_jaw), np.angle(DIRECTIONS), values, period=2 * np.pi)
                for values in predicted_radii
            ]
            errors.append(np.abs(interpolated_radii - np.abs(expected_jaw)).mean(axis=1))
            with patch("mien.restoration.inpainting.draw_jaw", lambda seamless, *_: seamless):
                without_outline = mien.restore(engine, occluded, mask).pixels
            with_outline = mien.restore(engine, occluded, mask).pixels
            psnrs.append([cv2.PSNR(pixels[mask], values[mask]) for values in (without_outline, with_outline)])
    print(f"{len(errors)} faces, masked from the nose to beyond the jaw.")
    print("Jaw error: mean shape {:.1f} mm, linear regression {:.1f}, kernel PCA {:.1f}.".format(*np.mean(errors, 0)))
    print("PSNR: {:.1f} dB without the outline, {:.1f} with it.".format(*np.mean(psnrs, axis=0)))


if __name__ == "__main__":
    main()
