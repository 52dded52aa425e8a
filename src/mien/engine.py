"""The pipeline's entry point: from images to faces, and from faces to scores."""

import os
import threading
from collections.abc import Iterable, Sequence
from functools import cache, partial
from hashlib import sha256
from numbers import Real
from pathlib import Path
from typing import Self

import numpy as np

from mien import __version__
from mien.arrays import FloatArray, ImageArray
from mien.detection.base import Detection
from mien.detection.two_stage import TwoStageDetector
from mien.errors import FaceError, MienError, PackError, check_choice, check_type
from mien.inference.runtime import WEIGHTS_DIRECTORY
from mien.io.files import StrPath
from mien.io.images import ImageSource, LazyImage
from mien.liveness import classifier as liveness_classifier
from mien.liveness.result import Liveness
from mien.packs.base import BUILTIN_PACK_NAME, compute_file_hash
from mien.packs.registry import load_pack
from mien.recognition.extractor import LightMode
from mien.recognition.template import FaceOrTemplate, Template, TemplateBatch
from mien.scoring.defaults import get_user_calibration_path, load_score_model
from mien.scoring.model import ScoreModel, compute_score_matrix
from mien.scoring.open_set import CONFIDENT_MATCH_MARGIN
from mien.scoring.thresholds import DEFAULT_VERIFY_FMR, compute_threshold
from mien.types import Box, Conditions, Face, Verification

DEFAULT_MIN_FACE = 40  # pixels
MIN_FACE_RATIO = 0.027  # of the image's short side
MIN_FACE_LOWER_BOUND = 10  # pixels
ANONYMIZATION_MIN_FACE = 20  # pixels
_MAIN_FACE_PROMINENCE_RATIO = 2.0


class Engine:
    """Detects and compares faces. An engine is thread-safe, and pickles as its settings.

    An image is a path, bytes, a file opened in binary mode, a PIL image or an RGB array. Every method that takes one
    raises `PictureError` if it cannot be read.

    Args:
        pack: "builtin", the name of a hub pack, a directory, or the file of a classical model.
        detector: a detector file, or "mtcnn", to use instead of the pack's detector.
        device: "cpu" or "cuda".
        min_face: the minimum face height in pixels. The default is the larger of 40 and 2.7% of the image's short side.
        light: "auto" brightens and denoises each face that needs it; "published" is Lee's Zero-DCE method;
            "off" embeds the unprocessed crops.
        calibration: a file from `mien calibrate -o`. The default is the one that `mien calibrate` saved for this
            pack, if any.

    Raises:
        PackError: if a model is missing or corrupt, or cannot run on `device`.
        MienError: if another argument is invalid.

    Example:
        engine = mien.Engine()
        if engine.verify("a.jpg", "b.jpg"):
            print("The same person")
    """

    def __init__(
        self,
        pack: StrPath = BUILTIN_PACK_NAME,
        *,
        detector: StrPath | None = None,
        device: str = "cpu",
        min_face: float | None = None,
        light: LightMode = "auto",
        calibration: StrPath | None = None,
    ) -> None:
        check_type(pack, str | os.PathLike, "`pack` as a name or a path")
        check_type(detector, str | os.PathLike | None, "`detector` as a name or a path")
        check_type(calibration, str | os.PathLike | None, "`calibration` as a path")
        check_type(device, str, "`device` as 'cpu' or 'cuda'")
        check_type(min_face, Real | None, "`min_face` as a number of pixels")
        check_choice(light, LightMode, "light mode")
        if min_face is not None and not min_face >= MIN_FACE_LOWER_BOUND:  # also rejects NaN
            raise MienError(f"`min_face` must be at least {MIN_FACE_LOWER_BOUND} px, got {min_face}.")
        self.pack = load_pack(pack, detector, device)
        self.device = device
        self.min_face = min_face
        self.light = light
        self.calibration: Path | None = None
        if calibration:
            self.calibration = Path(calibration).absolute()
        elif os.path.isfile(saved_path := get_user_calibration_path(self.pack)):
            self.calibration = saved_path
        self._pack_source = pack
        self._detector_source = detector
        self._detector = TwoStageDetector(self.pack.detector, device)
        self._extractor = self.pack.create_extractor(device)
        self._score_model: ScoreModel | None = None
        self._score_model_lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        settings = (self._pack_source, self._detector_source, self.device, self.min_face, self.light, self.calibration)
        return _unpickle_engine, (*settings, self.pack.fingerprint)

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two engines only if `analyze` returns the same faces with both."""
        model_paths = sorted(set(WEIGHTS_DIRECTORY.glob("*.onnx")) - {liveness_classifier.MODEL_PATH})
        if self._detector_source and Path(self._detector_source).is_file():
            model_paths.append(Path(self._detector_source))
        models = [str(self._detector_source), *map(compute_file_hash, model_paths)]
        settings = (self.min_face, self.light, Conditions._fields)
        identity = (__version__, str(self._pack_source), self.pack.fingerprint, models, settings)
        return sha256(repr(identity).encode()).hexdigest()

    @property
    def calibrated(self) -> bool:
        """False if the scores are conservative estimates that have not been validated on real faces."""
        return self.calibration is not None or self.pack.name == BUILTIN_PACK_NAME

    def with_min_face(self, min_face: float) -> Self:
        """Return an engine that shares this one's models, and uses `min_face` unless this one has its own."""
        engine = object.__new__(type(self))
        vars(engine).update(vars(self), min_face=self.min_face or min_face)
        return engine

    def analyze(self, image: ImageSource, *, as_reference: bool = False) -> list[Face]:
        """Detect and embed every face in an image, largest first. Equivalent to `find` followed by `extract`.

        Args:
            image: the image to analyse.
            as_reference: has an effect only with `light="published"`, which does not enhance reference images.

        Raises:
            FaceError: if `image` is an output of `mien restore`.
        """
        image = LazyImage.from_source(image)
        return self.extract(image, self.find(image, as_reference=as_reference), as_reference=as_reference)

    def main_face(self, image: ImageSource, *, as_reference: bool = False, guess: bool = False) -> Face:
        """Return the face that is at least twice as prominent as any other person's.

        Prominence is the box area, attenuated by the distance from the image centre.

        Args:
            image, as_reference: as for `analyze`.
            guess: return the most prominent face even if another is nearly as prominent.

        Raises:
            FaceError: if `image` has no face, or the main face is ambiguous.
        """
        image = LazyImage.from_source(image)
        detections = self.find(image, as_reference=as_reference)
        if not detections:
            min_face = self.min_face or DEFAULT_MIN_FACE
            raise FaceError(f"{image.label} shows no face; use one with a face at least {min_face} px high.")
        main_detection, *other_detections = sorted(detections, key=partial(_compute_prominence, image), reverse=True)
        (face,) = self.extract(image, [main_detection], as_reference=as_reference)
        if guess:
            return face
        prominence_threshold = _compute_prominence(image, main_detection) / _MAIN_FACE_PROMINENCE_RATIO
        match_threshold = compute_threshold(DEFAULT_VERIFY_FMR) + CONFIDENT_MATCH_MARGIN
        for detection in other_detections:
            if _compute_prominence(image, detection) <= prominence_threshold:
                break
            # A mirror or a collage shows one person twice, which is not ambiguous.
            if self.score([face], self.extract(image, [detection])).item() < match_threshold:
                raise FaceError(
                    f"{image.label} shows {len(detections)} faces and no clear main one; "
                    "crop it to one person, or choose one with `face` (--face) where you enroll or reject."
                )
        return face

    def template(self, face: FaceOrTemplate) -> Template:
        """Return the template of `face`: everything that scoring needs, and no image data.

        Raises:
            TemplateError: if `face` comes from another pack.
        """
        return self.templates([face]).get_template(0)

    def templates(self, faces: Iterable[FaceOrTemplate]) -> TemplateBatch:
        """Return the templates of `faces` as arrays with one row per face."""
        return TemplateBatch.from_faces(faces, self.pack.fingerprint)

    def score(self, probes: Iterable[FaceOrTemplate], references: Iterable[FaceOrTemplate]) -> FloatArray:
        """Score each of `probes` against each of `references`. Both may hold faces or templates.

        Returns:
            A (probe count, reference count) array: -log10 of the probability that an impostor pair under the same
            conditions is at least this similar.

        Raises:
            TemplateError: if a face or a template comes from another pack.
        """
        probe_batch = self.templates(probes)
        reference_batch = self.templates(references)
        return compute_score_matrix(self.load_or_fit_score_model(), probe_batch, reference_batch)

    def verify(
        self,
        probe: ImageSource | FaceOrTemplate,
        reference: ImageSource | FaceOrTemplate,
        *,
        false_match_rate: float = DEFAULT_VERIFY_FMR,
    ) -> Verification:
        """Check whether two faces show the same person. The result is truthy if they match.

        Args:
            probe, reference: each a face, a template, or an image whose `main_face` is used.
            false_match_rate: the fraction of impostor pairs that may be accepted.

        Raises:
            FaceError: if an image has no unambiguous main face.
            TemplateError: if a face or a template comes from another pack.
        """
        threshold = compute_threshold(false_match_rate)
        if not isinstance(probe, Face | Template):
            probe = self.main_face(probe)
        if not isinstance(reference, Face | Template):
            reference = self.main_face(reference, as_reference=True)
        score = float(self.score([probe], [reference])[0, 0])
        similarity = float(probe.embedding @ reference.embedding)
        return Verification(score >= threshold, score, similarity, (probe, reference))

    def check_liveness(self, image: ImageSource, face: Face | Detection) -> Liveness:
        """Test whether a face is a person in front of the camera, and not a print or a screen.

        Args:
            image: the camera's whole frame. The check uses the face's surroundings, so do not crop it.
            face: a face in `image`, from `analyze`, `main_face` or `find`.

        Returns:
            A result whose `is_live` is None, with a `reason`, if the image is inconclusive.

        Raises:
            MienError: if `face` is of another type, or lies outside `image`.
        """
        check_type(face, Face | Detection, "`face` as a Face from `analyze` or `main_face`")
        return liveness_classifier.check_face_liveness(LazyImage.from_source(image), face.box, self.device)

    def load_or_fit_score_model(self) -> ScoreModel:
        """Return the model that maps similarities to scores. Call this at start-up, or the first score waits for it.

        For a pack that is not `calibrated`, the first call embeds about 700 images and caches the fitted model.

        Raises:
            PackError: if the calibration is corrupt, or was fitted for other weights.
        """
        with self._score_model_lock:
            if self._score_model is None:
                self._score_model = load_score_model(self.pack, self.device, self.light, self.calibration)
            return self._score_model

    def find(self, image: ImageSource, *, as_reference: bool = False) -> list[Detection]:
        """Detect the faces in `image`, largest first, without embedding them. `as_reference` is as for `analyze`."""
        image = LazyImage.from_source(image)
        light = self._get_light_mode(as_reference)
        min_face = self.min_face or max(DEFAULT_MIN_FACE, MIN_FACE_RATIO * min(image.width, image.height))
        if light == "published":
            image = LazyImage(self.brighten_by_curves(image.pixels))
        return self._detector(image, min_face, brighten=light == "auto")

    def locate(self, image: ImageSource) -> list[Box]:
        """Return a box for every possible face in `image`, largest first, favouring recall over precision.

        Unlike `find`, this keeps low-confidence faces and those too truncated or dark to recognise, in every light
        mode. The minimum face height is `min_face` if set, and otherwise 20 px at any image size. Some boxes are false
        positives.
        """
        return self._detector.locate_faces(LazyImage.from_source(image), self.min_face or ANONYMIZATION_MIN_FACE)

    def find_in_box(self, image: ImageSource, box: Box, roll: float = 0) -> Detection | None:
        """Return the face in or near `box` in `image`, or None. `roll` is the expected head roll in degrees."""
        return self._detector.detect_in_box(LazyImage.from_source(image), box, roll)

    def find_at(self, image: ImageSource, landmarks: FloatArray) -> Detection:
        """Return the detection for known (5, 2) `landmarks` in `image`, with newly measured conditions."""
        return self._detector.measure_landmarks(LazyImage.from_source(image), landmarks)

    def extract(self, image: ImageSource, detections: Sequence[Detection], *, as_reference: bool = False) -> list[Face]:
        """Align and embed `detections` of `image`. `as_reference` and the exceptions are as for `analyze`."""
        check_type(detections, Sequence, "`detections` as a list")
        for detection in detections:
            check_type(detection, Detection, "each of `detections` as a Detection")
        image = LazyImage.from_source(image)
        if image.is_restored:
            raise FaceError(f"{image.label} was partly guessed by `mien restore`; recognise the original image.")
        return self._extractor(image, detections, self._get_light_mode(as_reference))

    def denoise(self, pixels: ImageArray) -> ImageArray:
        """Remove sensor noise from `pixels`, an RGB array that has been brightened."""
        return self._extractor.denoiser(pixels)

    def brighten_by_curves(self, pixels: ImageArray) -> ImageArray:
        """Brighten the RGB array `pixels` with Zero-DCE."""
        return self._extractor.zero_dce(pixels)

    def _get_light_mode(self, as_reference: bool) -> LightMode:
        return "off" if as_reference and self.light == "published" else self.light


@cache
def _unpickle_engine(
    pack: StrPath,
    detector: StrPath | None,
    device: str,
    min_face: float | None,
    light: LightMode,
    calibration: Path | None,
    fingerprint: str,
) -> Engine:
    """Create an engine from pickled settings, once per process, and check that its pack has `fingerprint`."""
    engine = Engine(pack, detector=detector, device=device, min_face=min_face, light=light)
    if engine.pack.fingerprint != fingerprint:
        raise PackError(f"Another machine has other weights for the pack {pack}; install the same weights on all.")
    engine.calibration = calibration  # None must also override a calibration that is saved on this machine
    return engine


def _compute_prominence(image: LazyImage, detection: Detection) -> float:
    """Return the box area of `detection`, attenuated by its distance from the centre of `image`."""
    x0, y0, x1, y1 = detection.box
    offset = np.hypot((x0 + x1) / image.width - 1, (y0 + y1) / image.height - 1)
    return float(detection.box.area * np.exp(-2 * offset**2))
