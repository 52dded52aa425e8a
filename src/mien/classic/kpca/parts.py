"""Local models of the eyes, the nose and the mouth, at three times the resolution of a texture.

A model is a set of sharp samples, and predicts the nearest one. A kernel PCA pre-image of several has a higher PSNR,
but mixes open and closed mouths, and looks less real.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray, l2_normalize
from mien.classic.subspace import Subspace
from mien.errors import PackError
from mien.geometry.head import Head, as_complex
from mien.io.files import ArrayArchive

PATCH_PIXELS_PER_MM = 1.1
LOG_OFFSET = 30
"""Added to pixels before the logarithm, to bound the amplification of noise in shadows."""

_MAX_SAMPLE_COUNT = 160
_MAX_AVERAGED_COUNT = 24  # more faces would cost time, and make a mean less typical of its cluster
_CLUSTERING_DIMENSIONS = 40
_ALIGNMENT_ITERATIONS = 2
_DESCRIPTOR_SCALE = 0.25
_POSE_WEIGHT = 0.015  # per degree; the rest of a descriptor has unit norm
_WEBP_QUALITY = 95


@dataclass(frozen=True)
class FacePart:
    """The geometry of one part's patch. A face that looks left is mirrored, so that one model serves both sides.

    Attributes:
        name: the prefix of its arrays in a model file.
        landmark_indices: one or two of the five landmarks.
        size: the patch's width and height.
        landmark_row: the patch row of the landmarks, which are centred horizontally.
        landmark_distance: the number of patch pixels between two landmarks.
    """

    name: str
    landmark_indices: tuple[int, ...]
    size: tuple[int, int]
    landmark_row: int
    landmark_distance: float | None = None

    @cached_property
    def weights(self) -> FloatArray:
        """A soft mask over the patch: 1 in the middle, and 0 at the border."""
        x, y = np.meshgrid(*(np.linspace(-1, 1, length, dtype=np.float32) for length in self.size))
        return np.asarray(np.clip(3 - 3 * np.cbrt(np.abs(x) ** 3 + np.abs(y) ** 3), 0, 1))

    def get_patch_to_image(self, landmarks: FloatArray, head: Head) -> FloatArray:
        """Return the (2, 3) affine matrix from the patch to the image, in which `head` has (5, 2) `landmarks`."""
        points = as_complex(landmarks)[list(self.landmark_indices)]
        x_step = head.crop_transform.scale / PATCH_PIXELS_PER_MM
        y_step = 1j * x_step
        if self.landmark_distance:
            x_step = (points[1] - points[0]) / self.landmark_distance
        if head.yaw < 0:
            x_step = -x_step
        origin = points.mean() - x_step * (self.size[0] - 1) / 2 - y_step * self.landmark_row
        columns = np.array([x_step, y_step, origin])
        return np.array([columns.real, columns.imag])

    def warp(self, pixels: ImageArray, patch_to_image: FloatArray, border: int = cv2.BORDER_REPLICATE) -> ImageArray:
        """Return the patch of the image `pixels`, given the matrix `patch_to_image` and OpenCV's `border` mode."""
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, patch_to_image, self.size, flags=flags, borderMode=border)

    def compute_descriptor(self, patch: ImageArray, pose: FloatArray) -> FloatArray:
        """Describe the RGB `patch` by the frequencies that a texture predicts, and by `pose`, as of `get_pose`."""
        grey, weights = (
            cv2.resize(plane, None, fx=_DESCRIPTOR_SCALE, fy=_DESCRIPTOR_SCALE, interpolation=cv2.INTER_AREA)
            for plane in (cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), self.weights)
        )
        levels = to_log_levels(grey)
        band = (blur_image(levels, 0.6) - blur_image(levels, 2.5)) * weights**2
        return np.append(l2_normalize(band.ravel().astype(np.float32)), _POSE_WEIGHT * pose)


PARTS = (
    FacePart("mouth", (3, 4), (112, 88), 38, 56),
    FacePart("nose", (2,), (72, 72), 44),
    FacePart("eyes", (0, 1), (136, 64), 38, 68),
)
"""In drawing order."""


def get_pose(head: Head) -> FloatArray:
    """Return the yaw and the pitch of `head`, in degrees, after any mirroring."""
    return np.array([abs(head.yaw), head.pitch])


def to_log_levels(pixels: ImageArray) -> FloatArray:
    """Take the logarithm of `pixels`, in which lighting and skin tone are offsets."""
    return np.asarray(np.log(np.maximum(pixels, 0, dtype=np.float32) + LOG_OFFSET))


def blur_image(image: ImageArray, sigma: float) -> FloatArray:
    """Convolve the float32 `image` with a Gaussian of standard deviation `sigma` pixels."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


@dataclass(frozen=True)
class PartModel:
    """Samples of one part, and their poses. Create one with `fit`."""

    part: FacePart
    patches: ImageArray  # (n, height, width, 3)
    poses: FloatArray  # (n, 2)

    @classmethod
    def fit(cls, part: FacePart, patches: ImageArray, poses: FloatArray, *, average_of: int = 1) -> Self:
        """Train the model. Its samples are the patches or, if there are many, the means of their k-means clusters.

        Args:
            part: the patches' geometry.
            patches: (n, height, width, 3), of unoccluded faces.
            poses: (n, 2), from `get_pose`.
            average_of: the minimum cluster size. Smaller clusters are dropped.
        """
        cluster_count = min(_MAX_SAMPLE_COUNT, len(patches) // average_of)
        if cluster_count == len(patches):
            return cls(part, patches, poses)
        from sklearn.cluster import KMeans  # slow to import

        descriptors = np.array(list(map(part.compute_descriptor, patches, poses, strict=True)))
        features = Subspace.fit(descriptors, _CLUSTERING_DIMENSIONS).project(descriptors)
        clustering = KMeans(cluster_count, n_init=1, max_iter=20, random_state=0).fit(features)
        ranking = np.argsort(clustering.transform(features).min(axis=1))
        means = []
        mean_poses = []
        for label in np.flatnonzero(np.bincount(clustering.labels_) >= average_of):
            members = ranking[clustering.labels_[ranking] == label][: max(average_of, _MAX_AVERAGED_COUNT)]
            means.append(_compute_aligned_mean(patches[members]))
            mean_poses.append(poses[members].mean(axis=0))
        return cls(part, np.array(means), np.array(mean_poses))

    def find_nearest_sample(self, patch: ImageArray, head: Head) -> ImageArray:
        """Return the sample that most resembles the RGB `patch` of `head`, which may be blurred."""
        offsets = self._descriptors - self.part.compute_descriptor(patch, get_pose(head))
        return np.asarray(self.patches[np.vecdot(offsets, offsets).argmin()])

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays for a model file. The patches are stacked into one WebP image."""
        stack = cv2.cvtColor(np.vstack(list(self.patches)), cv2.COLOR_RGB2BGR)
        encoded = cv2.imencode(".webp", stack, [cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY])[1]
        return {f"{self.part.name}.patches": encoded, f"{self.part.name}.poses": self.poses}

    @classmethod
    def from_arrays(cls, part: FacePart, archive: ArrayArchive) -> Self:
        """Build the model of `part` from the arrays of `to_arrays` in `archive`. Raise `PackError` if corrupt."""
        poses = archive[f"{part.name}.poses"]
        encoded = archive[f"{part.name}.patches"].tobytes()
        stack = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB) if encoded else None
        width, height = part.size
        if stack is None or poses.shape[1:] != (2,) or stack.shape != (len(poses) * height, width, 3):
            raise PackError(
                f"`{part.name}.patches` and `{part.name}.poses` in {archive.path} do not match; train the model again."
            )
        return cls(part, stack.reshape(-1, height, width, 3), poses)

    @cached_property
    def _descriptors(self) -> FloatArray:
        return np.array(list(map(self.part.compute_descriptor, self.patches, self.poses, strict=True)))


def _compute_aligned_mean(patches: ImageArray) -> ImageArray:
    """Return the mean of `patches`, each warped to their mean shape by optical flow. A plain mean is blurred."""
    levels = to_log_levels(patches)
    mean = levels.mean(axis=0)
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    optical_flow.setFinestScale(0)
    optical_flow.setPatchSize(16)
    optical_flow.setPatchStride(8)
    optical_flow.setVariationalRefinementIterations(0)
    grid = np.indices(mean.shape[:2], np.float32)[::-1].transpose(1, 2, 0).copy()
    targets = [_normalize_contrast(patch) for patch in levels]
    for _ in range(_ALIGNMENT_ITERATIONS):
        reference = _normalize_contrast(mean)
        flows = np.array([blur_image(optical_flow.calc(reference, target, 0 * grid), 2.5) for target in targets])
        source_maps = grid + flows - flows.mean(axis=0)
        aligned = [
            cv2.remap(patch, source_map, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for patch, source_map in zip(levels, source_maps, strict=True)
        ]
        mean = np.mean(aligned, axis=0)
    return np.asarray(np.rint(np.exp(mean) - LOG_OFFSET).clip(0, 255), np.uint8)


def _normalize_contrast(levels: FloatArray) -> ImageArray:
    """Return the grey uint8 image of log `levels` with uniform local brightness and contrast, as optical flow needs."""
    grey = cv2.cvtColor(levels, cv2.COLOR_RGB2GRAY)
    detail = grey - cv2.blur(grey, (17, 17))
    return np.asarray(np.clip(128 + 40 * detail / np.sqrt(cv2.blur(detail**2, (41, 41)) + 1e-3), 0, 255), np.uint8)
