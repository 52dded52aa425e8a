"""The cameras' Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mien.cameras.service import CameraService

# (family, key in the camera's status, description)
_METRICS = (
    (GaugeMetricFamily, "up", "1 while the camera delivers frames."),
    (GaugeMetricFamily, "overloaded", "1 while analysis cannot keep up."),
    (GaugeMetricFamily, "lag_seconds", "Time from the last frame's arrival to the end of its analysis."),
    (CounterMetricFamily, "analyzed_frames", "Frames analysed."),
    (CounterMetricFamily, "dropped_frames", "Frames that were due for analysis, but dropped."),
)


class CameraCollector(Collector):
    """Reads the status of the cameras of `service` on each scrape."""

    def __init__(self, service: CameraService) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        statuses = [camera.to_json() for camera in self._service.cameras.values()]
        for family_class, key, description in _METRICS:
            family = family_class(f"mien_camera_{key}", description, labels=["camera"])
            for status in statuses:
                family.add_metric([status["name"]], status[key])
            yield family
