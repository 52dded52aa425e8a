"""menpofit's AAM on LFPW, from the initial shapes that `benchmarks.aam` gives it.

It runs in an environment of its own, without Mien (Python 3.9; pip install "numpy<1.24" menpofit):
python aam_menpofit.py LFPW STARTS.npy FITS.npz ALGORITHM STRIDE
"""

import sys
import time
from pathlib import Path

import menpo.io
import numpy as np
from menpo.feature import igo
from menpo.image import Image
from menpo.shape import PointCloud
from menpofit import aam


def _load_images(directory: Path, stride: int = 1) -> list[Image]:
    return [menpo.io.import_image(path).as_greyscale() for path in sorted(directory.glob("*.jpg"))[::stride]]


def main(lfpw: str, starts: str, output: str, algorithm: str, stride: str) -> None:
    training = _load_images(Path(lfpw, "trainset"), int(stride))
    model = aam.HolisticAAM(
        training, "PTS", holistic_features=igo, diagonal=120, scales=(0.5, 1), max_appearance_components=100
    )
    fitter = aam.LucasKanadeAAMFitter(model, getattr(aam, algorithm), n_shape=[3, 6], n_appearance=[30, 100])
    images = _load_images(Path(lfpw, "testset"))
    start_time = time.perf_counter()
    fits = [
        fitter.fit_from_shape(image, PointCloud(start[:, ::-1])).final_shape.points[:, ::-1]
        for image, start in zip(images, np.load(starts))  # noqa: B905
    ]
    np.savez(output, landmarks=fits, seconds=(time.perf_counter() - start_time) / len(fits))


if __name__ == "__main__":
    main(*sys.argv[1:])
