"""`mien serve` under load: throughput relative to the Python API, a soak test, and durability under SIGKILL.

python -m benchmarks.server [--only speed|soak|kill] [--requests 20000]
"""

import argparse
import http.client
import itertools
import random
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx
import numpy as np

import mien
from mien.parallel import get_cpu_count, map_ordered
from tests.sample_images import BIDEN_AND_OBAMA, DARK_SPEECH, HOPPER, PEOPLE_DIRECTORY, PHOTOS_DIRECTORY
from tests.server.process import API_KEY, create_client, serve_in_subprocess

CLIENT_COUNT = 8
ROUND_COUNT = 3
IMAGES_PER_ROUND = 100
SOAK_STAGE_COUNT = 10
SAMPLE_IMAGES = [path.read_bytes() for path in sorted(PHOTOS_DIRECTORY.iterdir())]
RECOGNITION_URL = "/api/v1/recognition"


class EncodedRequest(NamedTuple):
    method: str
    target: str
    body: bytes
    headers: dict[str, str]


def encode_request(method: str, target: str, key: str = API_KEY, **content: Any) -> EncodedRequest:
    """Encode an httpx request in advance, since the clients compete with the server for the CPU."""
    request = httpx.Request(method, f"http://localhost{target}", headers={"x-api-key": key}, **content)
    return EncodedRequest(method, target, request.read(), dict(request.headers))


def send_requests(url: str, requests: Iterable[EncodedRequest]) -> Iterator[int]:
    """Send `requests` to `url` over one connection, and yield their statuses. `http.client` uses little CPU time."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        for request in requests:
            connection.request(*request)
            response = connection.getresponse()
            response.read()
            yield response.status


def send_concurrently(url: str, requests: list[EncodedRequest]) -> Counter[int]:
    """Send `requests` to `url` from `CLIENT_COUNT` threads, and count the responses by status."""
    pending_requests = iter(requests)
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        status_counts = pool.map(lambda _: Counter(send_requests(url, pending_requests)), range(CLIENT_COUNT))
        return sum(status_counts, Counter())


def create_gallery(home: Path) -> mien.Gallery:
    """Create the server's gallery in `home`, and enrol the sample people."""
    gallery = mien.Gallery(home / "gallery.db", mien.Engine())
    for path in PEOPLE_DIRECTORY.iterdir():
        gallery.enroll(path.stem, path)
    return gallery


def measure_images_per_second(run_round: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    run_round()
    return IMAGES_PER_ROUND / (time.perf_counter() - start_time)


def benchmark_throughput(home: Path) -> None:
    """Compare `identify` over HTTP with the Python API, and time /health under that load."""
    images = list(itertools.islice(itertools.cycle(SAMPLE_IMAGES), IMAGES_PER_ROUND))
    requests = [encode_request("POST", "/api/identify", files={"image": image}) for image in images]
    health_latencies = []

    def identify_in_process() -> None:
        list(map_ordered(gallery.identify, images))

    def identify_over_http() -> None:
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(send_concurrently, server.url, requests)
            start_time = time.perf_counter()
            for _ in send_requests(server.url, itertools.repeat(encode_request("GET", "/health"))):
                health_latencies.append(time.perf_counter() - start_time)
                with suppress(TimeoutError):
                    assert load.result(0.05) == {200: len(requests)}
                    return
                start_time = time.perf_counter()

    python_rates = []
    http_rates = []
    with create_gallery(home) as gallery, serve_in_subprocess(home) as server:
        send_concurrently(server.url, requests[: 2 * CLIENT_COUNT])  # warm-up
        list(map_ordered(gallery.identify, images[:CLIENT_COUNT]))
        for _ in range(ROUND_COUNT):
            python_rates.append(measure_images_per_second(identify_in_process))
            http_rates.append(measure_images_per_second(identify_over_http))
    python_rate = np.median(python_rates)
    http_rate = np.median(http_rates)
    median_ms, max_ms = 1000 * np.percentile(health_latencies, [50, 100])
    print(f"Python API on {get_cpu_count()} cores: {python_rate:.1f} images/s")
    print(f"HTTP with {CLIENT_COUNT} clients: {http_rate:.1f} images/s, {http_rate / python_rate:.0%} of that")
    print(f"/health under load: median {median_ms:.1f} ms, maximum {max_ms:.1f} ms")


def generate_mixed_requests(request_count: int) -> list[EncodedRequest]:
    """Draw `request_count` requests: 20% run inference, 40% only use the gallery, and 40% are invalid."""
    dark_image = DARK_SPEECH.read_bytes()
    portrait = HOPPER.read_bytes()
    group_image = BIDEN_AND_OBAMA.read_bytes()
    encode_get = partial(encode_request, "GET")
    encode_post = partial(encode_request, "POST")
    inference_requests = [
        *(encode_post("/api/identify", files={"image": image}) for image in SAMPLE_IMAGES),
        encode_post("/api/verify", files={"first": portrait, "second": dark_image}),
        encode_post("/api/enroll", files={"image": portrait}, data={"name": "Grace"}),
        encode_post("/api/enhance", files={"image": dark_image}),
        encode_post(f"{RECOGNITION_URL}/recognize?face_plugins=pose,mask", files={"file": ("a.jpg", dark_image)}),
        encode_post(f"{RECOGNITION_URL}/faces?subject=Two", files={"file": ("a.jpg", group_image)}),
        encode_request("DELETE", "/api/people?name=Grace"),
    ]
    gallery_requests = [
        *(encode_get(path) for path in ("/", "/health", "/metrics", "/api/people", "/api/faces")),
        encode_get(f"{RECOGNITION_URL}/faces"),
        encode_get(f"{RECOGNITION_URL}/subjects"),
        encode_post(f"{RECOGNITION_URL}/subjects", json={"subject": "Grace"}),
    ]
    invalid_requests = [
        encode_get("/api/people", key="wrong"),
        encode_get("/api/faces/none/crop"),
        encode_request("PUT", "/api/detect"),
        encode_post("/api/identify", files={"image": portrait[:2000]}),
        encode_post("/api/detect", files={"image": random.randbytes(50_000)}),
        encode_post("/api/enroll", files={"image": portrait}, data={"name": "\0"}),
        encode_post(f"{RECOGNITION_URL}/recognize", json={"file": "?"}),
        encode_post(f"{RECOGNITION_URL}/embeddings/recognize", json={"embeddings": [[1, 2]]}),
    ]
    categories = random.choices([inference_requests, gallery_requests, invalid_requests], [1, 2, 2], k=request_count)
    return [random.choice(category) for category in categories]


def run_soak_test(home: Path, request_count: int) -> None:
    """Send `request_count` mixed requests, and report the statuses and the growth of resident memory."""
    create_gallery(home).close()
    requests = generate_mixed_requests(request_count)
    status_counts = Counter[int]()
    resident_megabytes = []
    with serve_in_subprocess(home, stderr=subprocess.DEVNULL) as server, create_client(server.url) as client:
        for stage_index in range(SOAK_STAGE_COUNT):
            status_counts += send_concurrently(server.url, requests[stage_index::SOAK_STAGE_COUNT])
            (resident_bytes,) = re.findall(r"\nprocess_resident_memory_bytes (.+)", client.get("/metrics").text)
            resident_megabytes.append(float(resident_bytes) / 1e6)
    print(f"{request_count} mixed requests, by status: {dict(sorted(status_counts.items()))}")
    print(f"resident MB after each stage: {np.rint(resident_megabytes).astype(int).tolist()}")
    print(f"growth after the first stage: {resident_megabytes[-1] / resident_megabytes[0] - 1:.1%}")


def run_kill_test(home: Path) -> None:
    """Kill the server during concurrent enrolments, and count the acknowledged ones that are missing."""
    acknowledged_names: list[str] = []
    portrait = HOPPER.read_bytes()

    def enroll_until_killed(url: str, name_prefix: str, ready_to_kill: threading.Event) -> None:
        with create_client(url) as client, suppress(httpx.TransportError):
            for index in itertools.count():
                name = f"{name_prefix}.{index}"
                response = client.post("/api/enroll", data={"name": name, "force": True}, files={"image": portrait})
                response.raise_for_status()
                acknowledged_names.append(name)
                if index == 2:
                    ready_to_kill.set()

    for round_index in range(ROUND_COUNT):
        with ThreadPoolExecutor(CLIENT_COUNT) as pool, serve_in_subprocess(home) as server:
            ready_to_kill = threading.Event()
            futures = [
                pool.submit(enroll_until_killed, server.url, f"{round_index}.{client_index}", ready_to_kill)
                for client_index in range(CLIENT_COUNT)
            ]
            ready_to_kill.wait(60)
            time.sleep(random.random() / 10)
            server.process.kill()
            for future in futures:
                future.result()
    with mien.Gallery(home / "gallery.db") as gallery:
        lost_names = set(acknowledged_names) - {face.name for face in gallery.faces()}
    print(f"killed {ROUND_COUNT} times while enrolling: {len(acknowledged_names)} acknowledged, {len(lost_names)} lost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "soak", "kill"])
    parser.add_argument("--requests", type=int, default=3000, help="the number of requests in the soak test")
    arguments = parser.parse_args()
    benchmarks: dict[str, Callable[[Path], None]] = {
        "speed": benchmark_throughput,
        "soak": partial(run_soak_test, request_count=arguments.requests),
        "kill": run_kill_test,
    }
    random.seed(0)
    for name, run_benchmark in benchmarks.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as home:
                run_benchmark(Path(home))


if __name__ == "__main__":
    main()
