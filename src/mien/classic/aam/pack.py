"""An appearance model as an embedder. The engine compares by cosine, so the embedding encodes the model's measure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.fft import idct

from mien.arrays import FloatArray, ImageArray, l2_normalize
from mien.classic.aam import AppearanceFitter, AppearanceModel, Parameters
from mien.classic.aam.shape import align_shape
from mien.detection.base import Detection
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import MEAN_LANDMARKS, Head, as_complex
from mien.io.crops import warp_crop
from mien.io.files import ArrayArchive
from mien.io.images import LazyImage
from mien.recognition.embedder import NEVER_FLIP, EmbedderOutput, WarpFunction
from mien.recognition.extractor import FeatureExtractor, LightMode
from mien.types import Face

_SEARCH_ALIGNMENT = AlignmentTemplate.from_extent(256, 300)
# The radius of the sphere on which distances are embedded, in norms of a typical face's whitened parameters.
# On a much larger sphere all cosines are near 1, and a gallery would treat all faces as duplicates.
_SPHERE_RADIUS = 2


class AppearanceEmbedder:
    """An `Embedder` whose crop is the fitted face warped to the mean shape. A crop has no shape or depth."""

    flip_threshold = NEVER_FLIP

    def __init__(self, model: AppearanceModel) -> None:
        self.model = model
        self._fitter = AppearanceFitter(model)
        anchors = as_complex(MEAN_LANDMARKS)
        transform = model.shape.estimate_transform(model.shape.predict_shape(anchors))
        frame_anchors = model.frame.to_pixels(align_shape(anchors, transform))
        self.alignment = AlignmentTemplate.from_landmarks(model.frame.alignment.size, frame_anchors)

    def align(self, warp: WarpFunction, landmarks: FloatArray, head: Head) -> ImageArray:
        search_crop = warp(_SEARCH_ALIGNMENT, head.crop_transform)
        return self._fitter.fit_2d(search_crop, self._initialize_shape(landmarks, head)).texture

    def __call__(self, crops: Sequence[ImageArray]) -> EmbedderOutput:
        """Embed the appearance of `crops`, with the mean face's shape and depth."""
        shape = np.zeros_like(self.model.shape.modes.variances)
        depth = np.zeros_like(self.model.depth.variances)
        embeddings = [self._embed(Parameters(shape, self.model.project_texture(crop), depth)) for crop in crops]
        return EmbedderOutput(np.array(embeddings))

    def embed_with_geometry(self, image: LazyImage, detection: Detection, crop: ImageArray) -> FloatArray:
        """Embed the appearance of `crop`, with the shape and depth fitted to its `detection` in `image`."""
        search_crop = warp_crop(image, _SEARCH_ALIGNMENT, detection.head.crop_transform)
        fit = self._fitter(search_crop, self._initialize_shape(detection.landmarks, detection.head))
        return self._embed(fit.parameters._replace(appearance=self.model.project_texture(crop)))

    def _initialize_shape(self, landmarks: FloatArray, head: Head) -> FloatArray:
        return self._fitter.initialize_shape(_SEARCH_ALIGNMENT.to_crop(landmarks, head.crop_transform))

    def _embed(self, parameters: Parameters) -> FloatArray:
        vector = self.model.whiten(parameters, self.model.comparison.parts)
        if self.model.comparison.measure == "distance":
            # Near a sphere's pole, the angle between two points is approximately proportional to their distance.
            # The orthonormal DCT spreads the large first value over all dimensions, so quantization keeps the rest.
            vector = idct(np.append(_SPHERE_RADIUS * np.sqrt(len(vector)), vector), norm="ortho")
        return l2_normalize(vector.astype(np.float32))


class GeometryExtractor(FeatureExtractor):
    """An extractor whose embeddings include shape and depth, which need the image and not only the crop."""

    def __init__(self, embedder: AppearanceEmbedder, fingerprint: str, device: str) -> None:
        super().__init__(embedder, fingerprint, device)
        self._embed_with_geometry = embedder.embed_with_geometry

    def __call__(self, image: LazyImage, detections: Sequence[Detection], light: LightMode = "auto") -> list[Face]:
        faces = super().__call__(image, detections, light)
        return [
            replace(face, embedding=self._embed_with_geometry(image, detection, face.aligned))
            for face, detection in zip(faces, detections, strict=True)
        ]


def load_embedder(archive: ArrayArchive) -> AppearanceEmbedder:
    """Build the embedder of the appearance model in `archive`."""
    return AppearanceEmbedder(AppearanceModel.from_arrays(archive))
