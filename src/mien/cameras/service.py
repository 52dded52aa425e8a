"""The lifecycle of the cameras, the event publishers and the retention thread."""

import threading
from contextlib import ExitStack
from typing import Any, Self

from mien.cameras.base import BaseCamera, CameraContext
from mien.cameras.config import ServiceConfig
from mien.cameras.frigate_camera import FrigateCamera, subscribe_to_frigate
from mien.cameras.reporter import VisitReporter
from mien.cameras.retention import VisitRecorder, run_retention
from mien.cameras.stereo_camera import StereoCamera
from mien.cameras.stream_camera import StreamCamera
from mien.gallery.gallery import Gallery
from mien.integrations.frigate import FrigateClient
from mien.integrations.home_assistant import HomeAssistantDevice
from mien.integrations.mqtt import MqttPublisher
from mien.integrations.publisher import EventPublisher
from mien.integrations.webhook import WebhookPublisher
from mien.io.stream_urls import SecretUrl
from mien.parallel import create_worker_pool
from mien.stereo.rig import Rig


class CameraService:
    """Runs the cameras of `config` against `gallery` inside a `with` block. Exiting it stores the active visits."""

    def __init__(self, gallery: Gallery, config: ServiceConfig) -> None:
        self.config = config
        self.cameras: dict[str, BaseCamera] = {}
        self._recorder = VisitRecorder(gallery, config.retention)
        self._exit_stack = ExitStack()
        self._context = CameraContext(gallery, config.false_match_rate, create_worker_pool(), threading.Event())
        self._publishers: dict[str, EventPublisher] = {}
        mqtt = None
        if config.mqtt:
            mqtt = MqttPublisher(SecretUrl(config.mqtt.url, "The broker"), has_status=True)
            self._publishers["mqtt"] = mqtt
        if config.webhook:
            self._publishers["webhook"] = WebhookPublisher(config.webhook.url, config.webhook.secret)
        frigate = config.frigate
        client = FrigateClient(frigate.url, frigate.user, frigate.password, frigate.certificate) if frigate else None
        for name, camera_config in config.cameras.items():
            device = HomeAssistantDevice(mqtt, name) if mqtt else None
            reporter = VisitReporter(name, self._recorder, [*self._publishers.values()], device, camera_config.liveness)
            if camera_config.frigate and client:
                self.cameras[name] = FrigateCamera(name, camera_config, self._context, reporter, client)
            elif camera_config.rig:
                rig = Rig.load(camera_config.rig)
                self.cameras[name] = StereoCamera(name, camera_config, self._context, reporter, rig)
            else:
                self.cameras[name] = StreamCamera(name, camera_config, self._context, reporter)
        if mqtt and frigate:
            frigate_cameras = [camera for camera in self.cameras.values() if isinstance(camera, FrigateCamera)]
            subscribe_to_frigate(mqtt, frigate.topic, frigate_cameras)

    def __enter__(self) -> Self:
        for publisher in self._publishers.values():
            self._exit_stack.enter_context(publisher)
        self._exit_stack.enter_context(self._context.executor)
        self._exit_stack.enter_context(run_retention(self._recorder.delete_expired_visits))
        for camera in self.cameras.values():
            thread = threading.Thread(target=camera.run, daemon=True)
            thread.start()
            self._exit_stack.callback(thread.join)
        return self

    def __exit__(self, *_: object) -> None:
        self._context.stop_event.set()
        self._exit_stack.close()

    def to_json(self) -> dict[str, Any]:
        """Return the status of every camera and publisher."""
        outputs = [
            {"name": name, "up": not publisher.problem, "problem": publisher.problem}
            for name, publisher in self._publishers.items()
        ]
        return {"cameras": [camera.to_json() for camera in self.cameras.values()], "outputs": outputs}
