"""Each feature as a call to the Python API. Imports are local, so that a case's memory includes only what it uses."""

import json
import threading
from base64 import b64decode
from collections.abc import Callable, Sized
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import mien
from benchmarks.speed.cases import get_image, list_images


def _count_faces(sample: Path, function: Callable[[Path], Sized]) -> int:
    from mien.parallel import map_ordered

    return sum(map(len, map_ordered(function, list_images(sample)))) if sample.is_dir() else len(function(sample))


def _load_stereo_pair(sample: Path) -> tuple[Any, Path, Path]:
    return mien.stereo.Rig.load(sample / "rig.json"), sample / "left.jpg", sample / "right.jpg"


def _decode_templates(encoded_templates: list[str]) -> list[mien.Template]:
    return [mien.Template.from_bytes(b64decode(encoded)) for encoded in encoded_templates]


class ApiWorkloads:
    """Each `run_*` method takes a sample from `input_root`, and may return a count of faces, tracks or people."""

    def __init__(self, input_root: Path) -> None:
        self.input_root = input_root
        self.engine = mien.Engine()
        self.run_number = 0

    @cached_property
    def gallery(self) -> mien.Gallery:
        return mien.Gallery("gallery.db", self.engine)

    @cached_property
    def library(self) -> mien.Library:
        return mien.Library(self.gallery)

    def run_analyze(self, sample: Path) -> int:
        return _count_faces(sample, self.engine.analyze)

    run_raw = run_analyze

    def run_liveness(self, sample: Path) -> int:
        from mien.io.images import LazyImage

        image = LazyImage(sample)
        return len([self.engine.check_liveness(image, face) for face in self.engine.analyze(image)])

    def run_verify(self, sample: Path) -> None:
        self.engine.verify(sample, self.input_root / "portrait/1.jpg")

    def run_identify(self, sample: Path) -> int:
        return _count_faces(sample, self.gallery.identify)

    def run_templates(self, sample: Path) -> int:
        return len([self.engine.template(face).to_bytes() for face in self.engine.analyze(sample)])

    def run_score(self, sample: Path) -> None:
        template_lists = json.loads(sample.read_bytes()).values()
        self.engine.score(*map(_decode_templates, template_lists))

    def run_index(self, sample: Path) -> int:
        with mien.Gallery(f"{self.run_number}.db", self.engine) as gallery:
            return mien.Library(gallery).index(sample).faces

    def run_index_unchanged(self, _sample: Path) -> int:
        return self.library.index().unchanged

    def run_groups(self, _sample: Path) -> int:
        return len(self.library.groups())

    def run_name(self, _sample: Path) -> None:
        self.library.name(f"New{self.run_number}", groups=[self.run_number * 10])

    def run_find(self, _sample: Path) -> int:
        return len(self.library.find("Regular0"))

    def run_find_like(self, _sample: Path) -> None:
        self.library.find(like=self.input_root / "portrait/1.jpg")

    def run_tag(self, _sample: Path) -> int:
        return self.library.tag().written

    def run_cluster(self, sample: Path) -> int:
        from mien.library.erasure import clear_cluster_cache

        clear_cluster_cache()
        return len(mien.cluster(self.engine, sample).groups)

    def run_draw_face(self, _sample: Path) -> None:
        self.library.add_face(self.run_number, (0, 0, 60, 60))

    def run_undo(self, _sample: Path) -> None:
        self.library.undo()

    def run_remove_person(self, _sample: Path) -> None:
        self.gallery.remove_person(f"Regular{self.run_number}")

    def run_forget_photographed(self, _sample: Path) -> None:
        self.gallery.forget(f"Regular{self.run_number}")

    def run_preview_forget(self, _sample: Path) -> int:
        return self.gallery.preview_forget("Regular0").faces

    def run_export_photos(self, _sample: Path) -> int:
        return self.library.export(self.library.find("Regular0"), str(self.run_number)).copied

    def run_questions(self, _sample: Path) -> int:
        return len(self.library.questions())

    def run_library_people(self, _sample: Path) -> int:
        return len(self.library.people())

    def run_check_in(self, sample: Path) -> None:
        from mien.cameras.check_in import DEFAULT_CHECK_IN_FMR, check_in_visitor
        from mien.io.images import LazyImage

        image = LazyImage(get_image(self.input_root, sample))
        check_in_visitor(self.library, image, "a", accept_undecided=False, false_match_rate=DEFAULT_CHECK_IN_FMR)

    def run_attendance(self, _sample: Path) -> int:
        from mien.cameras.attendance import compute_attendance

        return len(compute_attendance(self.library))

    def run_camera(self, sample: Path) -> int:
        """Run the frames of `sample` through the camera pipeline, from motion to stored visits, without pacing."""
        from mien.cameras.base import CameraContext
        from mien.cameras.config import CameraConfig, RetentionConfig
        from mien.cameras.reporter import VisitReporter
        from mien.cameras.retention import VisitRecorder
        from mien.cameras.stream_camera import StreamCamera
        from mien.io.video import read_frames, sample_frames
        from mien.parallel import create_worker_pool
        from mien.tracking.pipeline import DEFAULT_FRAME_RATE

        with create_worker_pool() as pool:
            context = CameraContext(self.gallery, 0.01, pool, threading.Event())
            reporter = VisitReporter(
                name := f"door {self.run_number}", VisitRecorder(self.gallery, RetentionConfig()), [], None
            )
            camera = StreamCamera(name, CameraConfig(url="camera:0"), context, reporter)
            for frame in sample_frames(read_frames(sample), DEFAULT_FRAME_RATE):
                camera.process_frame(frame)
            camera.flush_visits()
        return len(self.library.visits(camera=name))

    def run_record(self, _sample: Path) -> None:
        image_path = self.input_root / f"portrait/{self.run_number % 30}.jpg"
        face = self.engine.main_face(image_path, guess=True)
        self.library.record("door", image_path, face, start=datetime.now(), end=datetime.now())

    def run_events(self, _sample: Path) -> int:
        return len(self.library.visits(limit=100))

    def run_evaluate(self, sample: Path) -> None:
        mien.evaluate(self.engine, sample)

    def run_calibrate(self, sample: Path) -> None:
        mien.calibrate(self.engine, sample, output=f"{self.run_number}.npz")

    def run_watch(self, sample: Path) -> int:
        return sum(event.kind == "appearance" for event in mien.watch(self.engine, sample, gallery=self.gallery))

    def run_enroll(self, sample: Path) -> None:
        self.gallery.enroll(f"New{self.run_number}", sample, force=True)

    def run_search(self, _sample: Path) -> int:
        return self.run_identify(self.input_root / "portrait/1.jpg")

    def run_people(self, _sample: Path) -> int:
        return len(self.gallery.counts())

    def run_forget(self, _sample: Path) -> None:
        self.gallery.forget(f"Person{self.run_number}")

    def run_export(self, _sample: Path) -> int:
        return self.gallery.export_archive(f"{self.run_number}.zip")

    def run_import_archive(self, sample: Path) -> int:
        with mien.Gallery(f"{self.run_number}.db", self.engine) as gallery:
            return gallery.import_archive(sample)

    def run_reindex(self, _sample: Path) -> int:
        return self.gallery.reindex(self.engine)

    def run_enhance(self, sample: Path) -> None:
        mien.enhance(self.engine, sample)

    def run_restore(self, sample: Path) -> None:
        mien.restore(self.engine, sample)

    def run_frontalize(self, sample: Path) -> None:
        mien.frontalize(self.engine, sample)

    def run_anonymize(self, sample: Path) -> None:
        mien.anonymize(self.engine, sample)

    def run_anonymize_video(self, sample: Path) -> int:
        return mien.anonymize(self.engine, sample, f"{self.run_number}.mp4").count

    def run_stereo_calibrate(self, sample: Path) -> None:
        pairs = zip(list_images(sample / "left"), list_images(sample / "middle"), strict=True)
        mien.stereo.calibrate(list(pairs), mien.stereo.Board.parse("9x6", 10))

    def run_stereo_analyze(self, sample: Path) -> int:
        return len(mien.stereo.analyze(self.engine, *_load_stereo_pair(sample)))

    def run_stereo_identify(self, sample: Path) -> int:
        return len(mien.stereo.identify(self.gallery, *_load_stereo_pair(sample)))

    def run_stereo_scan(self, sample: Path) -> None:
        from mien.stereo.scan import scan_face

        scan_face(self.engine, *_load_stereo_pair(sample))

    def run_fit(self, sample: Path) -> int:
        from mien.appearance.fitting import fit_faces

        return len(fit_faces(self.engine, self._fitter, sample))

    @cached_property
    def _fitter(self) -> Any:
        from mien.classic.aam import AppearanceFitter, AppearanceModel

        return AppearanceFitter(AppearanceModel.load(self.input_root / "aam/0.npz"))
