"""The appearance model: principal components of shape, colour and depth, and the pyramid levels for fitting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self, cast, get_args

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray, IntArray
from mien.classic.aam.level import MAX_WIDTH, MIN_WIDTH, PyramidLevel
from mien.classic.aam.reference_frame import ReferenceFrame
from mien.classic.aam.shape import ShapeModel, align_shape
from mien.classic.aam.shape3d import Similarity3d
from mien.classic.subspace import Subspace
from mien.errors import MienError
from mien.geometry.head import as_complex, as_points
from mien.geometry.piecewise import PiecewiseWarp
from mien.io.files import ArrayArchive, StrPath, save_arrays

DEFAULT_SHAPE_MODES = 40
DEFAULT_APPEARANCE_MODES = 100
DEFAULT_DEPTH_MODES = 20

_MODEL_KIND = "aam"
_MIN_EXAMPLE_COUNT = 5
_DEFAULT_WIDTHS = (48, 96)
_SHAPE_3D_MODES = 30
# Field name -> key prefix in model files. The prefixes are part of the file format.
_SUBSPACE_PREFIXES = {"appearance": "appearance", "depth": "depth", "shape_3d": "solid"}

Measure = Literal["distance", "angle"]


class Example(NamedTuple):
    """One annotated image, for `AppearanceModel.fit`."""

    pixels: ImageArray
    landmarks: FloatArray  # (n, 2) pixels
    anchors: FloatArray  # (5, 2): the detector's landmarks in the same image
    solid: FloatArray  # (n, 3): the landmarks in head coordinates, with the head approximately level


class ShapeExample(NamedTuple):
    """An `Example` without an image, which trains only shape and depth."""

    landmarks: FloatArray
    anchors: FloatArray
    solid: FloatArray


class Parameters(NamedTuple):
    """One face's weights on the model's modes of shape, appearance and depth."""

    shape: FloatArray  # p
    appearance: FloatArray  # λ
    depth: FloatArray  # β


class Comparison(NamedTuple):
    """A Mahalanobis `measure`, and the `parts` of `Parameters` to which it applies."""

    measure: Measure = "angle"
    parts: tuple[str, ...] = ("appearance",)

    @classmethod
    def parse(cls, measure: str, parts: Sequence[str]) -> Self:
        """Validate `measure` and `parts`, and put the parts in canonical order. Raise `MienError` if one is unknown."""
        if measure not in get_args(Measure):
            raise MienError(f'`measure` must be "distance" or "angle", got {measure!r}.')
        if not parts or not set(parts) <= set(Parameters._fields):
            raise MienError(f'`parts` must be one or more of "shape", "appearance" and "depth", got {parts!r}.')
        return cls(cast(Measure, measure), tuple(part for part in Parameters._fields if part in parts))


class ModelInstance(NamedTuple):
    """A face that the model synthesises from `Parameters`."""

    shape: FloatArray  # (n, 2) in face widths
    texture: ImageArray  # in the reference frame
    depths: FloatArray  # (n,) z in head coordinates


@dataclass(frozen=True)
class AppearanceModel:
    """An active appearance model with landmark depths. Create one with `fit` or `load`."""

    shape: ShapeModel
    appearance: Subspace  # of the colours in the finest level's frame
    depth: Subspace
    shape_3d: Subspace  # of x, y and z jointly, which relates the depths to the 2D landmarks
    levels: tuple[PyramidLevel, ...]  # coarse to fine
    comparison: Comparison = Comparison()  # used when the model is a pack  # noqa: RUF009

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        *,
        shape_modes: int = DEFAULT_SHAPE_MODES,
        appearance_modes: int = DEFAULT_APPEARANCE_MODES,
        depth_modes: int = DEFAULT_DEPTH_MODES,
        widths: Sequence[int] = _DEFAULT_WIDTHS,
        extra_shapes: Sequence[ShapeExample] = (),
    ) -> Self:
        """Learn shape, appearance and depth, and precompute the matrices for fitting.

        Args:
            examples: at least five, of several heads, all with the same number of landmarks.
            shape_modes, appearance_modes, depth_modes: the maximum number of components of each part.
            widths: the face's width in pixels at each pyramid level.
            extra_shapes: landmarks of other heads. A few examples underestimate the variation in shape, and their
                model would explain a longer nose by pitch.

        Raises:
            MienError: if the examples are too few or malformed, or an option is out of range.
        """
        _check_options(min(shape_modes, appearance_modes, depth_modes), widths)
        _check_examples(examples)
        shape_examples: list[Example | ShapeExample] = [*examples, *extra_shapes]
        landmarks = np.array([example.landmarks for example in shape_examples])
        anchors = np.array([example.anchors for example in shape_examples])
        shapes_3d = np.array([example.solid for example in shape_examples])
        shape = ShapeModel.fit(as_complex(landmarks), as_complex(anchors), shape_modes)

        faces = [(example.pixels, as_complex(example.landmarks)) for example in examples]
        subject_ids = np.unique(shapes_3d[: len(examples)], axis=0, return_inverse=True)[1].ravel()
        levels = tuple(PyramidLevel.fit(shape, width, faces, subject_ids) for width in sorted(widths))
        frame = levels[-1].frame
        face_mask = _build_face_warp(frame).mask
        colours = [
            _extract_texture(shape, frame, example.pixels, example.landmarks)[face_mask].ravel() for example in examples
        ]

        mean_shape_3d = shapes_3d.mean(axis=0)
        aligned = np.array([Similarity3d.fit(points, mean_shape_3d)(points) for points in shapes_3d])
        return cls(
            shape,
            Subspace.fit(np.array(colours), appearance_modes),
            Subspace.fit(aligned[..., 2], depth_modes),
            Subspace.fit(aligned.reshape(len(aligned), -1), _SHAPE_3D_MODES),
            levels,
        )

    @property
    def frame(self) -> ReferenceFrame:
        """The reference frame of the model's textures."""
        return self.levels[-1].frame

    @cached_property
    def warp(self) -> PiecewiseWarp:
        """The warp into `frame` of the face alone, without the border."""
        return _build_face_warp(self.frame)

    @property
    def triangles(self) -> IntArray:
        """(m, 3) landmark indices."""
        return self.warp.triangles

    def extract_texture(self, pixels: ImageArray, landmarks: FloatArray) -> ImageArray:
        """Warp the face at (n, 2) `landmarks` in the image `pixels` to the mean shape."""
        return _extract_texture(self.shape, self.frame, pixels, landmarks)

    def project_texture(self, texture: ImageArray) -> FloatArray:
        """Return the appearance weights of a `texture` from `extract_texture`."""
        return self.appearance.project(self.warp.gather(texture).ravel())

    def project(self, pixels: ImageArray, landmarks: FloatArray, depths: FloatArray) -> Parameters:
        """Return the parameters of the face in `pixels` with (n, 2) `landmarks` and (n,) `depths` on the level head."""
        return Parameters(
            self.shape.project(as_complex(landmarks)),
            self.project_texture(self.extract_texture(pixels, landmarks)),
            self.depth.project(depths),
        )

    def reconstruct(self, parameters: Parameters) -> ModelInstance:
        """Synthesise the shape, texture and depths that have `parameters`."""
        colours = self.appearance.reconstruct(parameters.appearance).reshape(-1, 3)
        texture = self.warp.scatter(colours.round().clip(0, 255).astype(np.uint8))
        # Dilate the colours beyond the mask, or black would bleed into the edge of a rendering.
        texture = np.where(self.warp.mask[..., None], texture, cv2.dilate(texture, np.ones((5, 5), np.uint8)))
        shape = as_points(self.shape.reconstruct(parameters.shape))
        return ModelInstance(shape, texture, self.depth.reconstruct(parameters.depth))

    def whiten(self, parameters: Parameters, parts: Sequence[str]) -> FloatArray:
        """Divide the named `parts` of `parameters` by their standard deviations, and concatenate them."""
        whitened = Parameters(
            self.shape.modes.whiten(parameters.shape),
            self.appearance.whiten(parameters.appearance),
            self.depth.whiten(parameters.depth),
        )
        return np.concatenate([getattr(whitened, part) for part in parts])

    def compare(
        self,
        probes: Sequence[Parameters],
        references: Sequence[Parameters],
        measure: Measure = "angle",
        parts: Sequence[str] = Parameters._fields,
    ) -> FloatArray:
        """Return the (probes, references) matrix of dissimilarities. The smallest is the best match.

        Args:
            probes, references: fitted parameters.
            measure: "distance" for the Mahalanobis distance, or "angle" for the Mahalanobis angle in radians.
            parts: any of "shape", "appearance" and "depth".
        """
        measure, parts = Comparison.parse(measure, parts)
        if not probes or not references:
            return np.zeros((len(probes), len(references)))
        probe_vectors = np.array([self.whiten(probe, parts) for probe in probes], float)
        reference_vectors = np.array([self.whiten(reference, parts) for reference in references], float)
        products = probe_vectors @ reference_vectors.T
        probe_squares = (probe_vectors**2).sum(axis=1)[:, None]
        reference_squares = (reference_vectors**2).sum(axis=1)
        if measure == "distance":
            return np.asarray(np.sqrt(np.maximum(probe_squares + reference_squares - 2 * products, 0)))
        return np.asarray(np.arccos(np.clip(products / np.sqrt(probe_squares * reference_squares + 1e-24), -1, 1)))

    def save(self, path: StrPath) -> None:
        """Write the model to `path`, readable only by its owner."""
        arrays = self.shape.to_arrays()
        arrays |= {"levels": len(self.levels), "measure": self.comparison.measure, "parts": self.comparison.parts}
        for name, prefix in _SUBSPACE_PREFIXES.items():
            arrays |= getattr(self, name).to_arrays(prefix)
        for index, level in enumerate(self.levels):
            arrays |= level.to_arrays(f"level{index}")
        save_arrays(path, _MODEL_KIND, arrays, private=True)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the model that `save` wrote to `path`. Raise `PackError` if the file is corrupt or of another kind."""
        return cls.from_arrays(ArrayArchive(path, _MODEL_KIND))

    @classmethod
    def from_arrays(cls, archive: ArrayArchive) -> Self:
        """Build the model from an open `archive`, as `load` does."""
        with archive.translate_errors():
            shape = ShapeModel.from_arrays(archive)
            subspaces = {name: Subspace.from_arrays(archive, prefix) for name, prefix in _SUBSPACE_PREFIXES.items()}
            levels = [PyramidLevel.from_arrays(archive, f"level{index}", shape) for index in range(archive["levels"])]
            model = cls(shape, **subspaces, levels=tuple(levels), comparison=_read_comparison(archive))
            sizes = (len(model.appearance.mean), len(model.depth.mean), len(model.shape_3d.mean))
            expected_sizes = (3 * int(model.warp.mask.sum()), len(shape.mean), 3 * len(shape.mean))
            if sizes != expected_sizes:
                raise ValueError(f"its subspaces have dimensions {sizes}, expected {expected_sizes}")
            if not np.ptp(model.shape_3d.mean):
                raise ValueError("its mean 3D shape has zero extent")
        return model


def _read_comparison(archive: ArrayArchive) -> Comparison:
    """Read `measure` and `parts` from `archive`. Format 2 requires them; a format 1 file has both or neither."""
    if archive["format"] == 1 and "measure" not in archive and "parts" not in archive:
        return Comparison("angle", ("appearance",))
    return Comparison.parse(str(archive["measure"]), [str(part) for part in archive["parts"]])


def _build_face_warp(frame: ReferenceFrame) -> PiecewiseWarp:
    return PiecewiseWarp(frame.landmarks, frame.warp.size)


def _extract_texture(shape: ShapeModel, frame: ReferenceFrame, pixels: ImageArray, landmarks: FloatArray) -> ImageArray:
    points = as_complex(landmarks)
    transform = shape.estimate_transform(points)
    return frame.warp_to_mean_shape(frame.alignment.warp(pixels, transform), align_shape(points, transform))


def _check_options(min_mode_count: int, widths: Sequence[int]) -> None:
    if min_mode_count < 1:
        raise MienError(f"Shape, appearance and depth each need at least 1 mode, got {min_mode_count}.")
    if not widths or not MIN_WIDTH <= min(widths) <= max(widths) <= MAX_WIDTH:
        raise MienError(f"`widths` must be one or more values from {MIN_WIDTH} to {MAX_WIDTH}, got {widths}.")


def _check_examples(examples: Sequence[Example]) -> None:
    if len(examples) < _MIN_EXAMPLE_COUNT:
        raise MienError(f"An appearance model needs at least {_MIN_EXAMPLE_COUNT} examples, got {len(examples)}.")
    landmark_count = len(examples[0].landmarks)
    expected_shapes = [(landmark_count, 2), (5, 2), (landmark_count, 3)]
    for index, (pixels, *point_arrays) in enumerate(examples):
        shapes = [np.shape(points) for points in point_arrays]
        if shapes != expected_shapes or not all(np.isfinite(points).all() for points in point_arrays):
            raise MienError(
                f"Example {index}: `landmarks`, `anchors` and `solid` must be finite, with shapes {expected_shapes}, "
                f"got {shapes}."
            )
        check_rgb_image(pixels)
    if np.ptp([example.solid for example in examples], axis=0).max() < 1e-6:
        raise MienError("All examples show one head, so the depths have no variance; add other heads.")


def check_rgb_image(pixels: ImageArray) -> None:
    """Raise `MienError` unless `pixels` is a non-empty uint8 RGB array."""
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise MienError(f"`pixels` must be (height, width, 3) uint8 RGB, got {pixels.dtype} of shape {pixels.shape}.")
