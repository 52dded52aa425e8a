"""Measure one case through one interface in the working directory, and print its seconds, memory and count as JSON.

A child process inherits its parent's peak memory, so this module keeps its imports small.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.speed.cases import FEATURES, get_image, list_images, list_samples

type Workload = Callable[[Path, int], int | None]
"""Takes a sample and the run number. Returns the number of results, if the interface reports one."""
_MIN_TOTAL_SECONDS = 0.3
_SINGLE_RUN_SECONDS = 2
_CLIENT_COUNT = 8


def _expand_template(template: str, input_root: Path, sample: Path, run_number: int) -> list[str]:
    image = get_image(input_root, sample)
    return [word.format(inputs=input_root, sample=sample, image=image, run=run_number) for word in template.split()]


@contextmanager
def _open_api(feature: str, input_root: Path) -> Generator[Workload]:
    from benchmarks.speed.workloads import ApiWorkloads

    workloads = ApiWorkloads(input_root)

    def run_workload(sample: Path, run_number: int) -> int | None:
        workloads.run_number = run_number
        return getattr(workloads, f"run_{feature}")(sample)

    yield run_workload


@contextmanager
def _open_cli(feature: str, input_root: Path) -> Generator[Workload]:
    def run_workload(sample: Path, run_number: int) -> None:
        command = [
            sys.executable,
            "-m",
            "mien",
            *_expand_template(FEATURES[feature].command, input_root, sample, run_number),
        ]
        environment = os.environ | {"MIEN_GALLERY": "gallery.db", "MIEN_CACHE": f"cache{run_number}"}
        process = subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if process.returncode not in (0, 1):  # 1 means a non-match, or a batch with some unusable images
            sys.exit(process.stderr or f"exit code {process.returncode}")

    yield run_workload


def _build_request_arguments(fields: list[str]) -> dict[str, object]:
    """Convert HTTPie-style `fields` to keyword arguments for `httpx.Client.request`."""
    if fields and fields[0].startswith("@"):
        return {"content": Path(fields[0][1:]).read_bytes(), "headers": {"content-type": "application/json"}}
    values = dict(field.split("=", 1) for field in fields)
    if any(key.endswith(":") for key in values):
        return {"json": {key.rstrip(":"): json.loads(text) if key[-1] == ":" else text for key, text in values.items()}}
    files = {key: (Path(text).name, Path(text[1:]).read_bytes()) for key, text in values.items() if text[0] == "@"}
    return {"files": files, "data": {key: text for key, text in values.items() if key not in files}}


@contextmanager
def _open_http(feature: str, input_root: Path) -> Generator[Workload]:
    from tests.server.process import create_client, serve_in_subprocess

    def send_request(sample: Path, run_number: int) -> None:
        method, route, *fields = _expand_template(FEATURES[feature].request, input_root, sample, run_number)
        if (response := client.request(method, route, **_build_request_arguments(fields))).is_error:
            sys.exit(f"{response.status_code} {response.text}")

    def run_workload(sample: Path, run_number: int) -> None:
        if sample.is_dir() and "image=@{sample}" in FEATURES[feature].request:
            list(pool.map(partial(send_request, run_number=run_number), list_images(sample)))
        else:
            send_request(sample, run_number)

    with (
        serve_in_subprocess(Path.cwd()) as server,
        create_client(server.url) as client,
        ThreadPoolExecutor(_CLIENT_COUNT) as pool,
    ):
        client.get("/health")  # blocks until the server is ready
        while client.get("/api/library/status").json()["state"] != "idle":  # the first scan would slow the requests
            time.sleep(0.05)
        yield run_workload


@contextmanager
def _open_peer(name: str, *_: object) -> Generator[Workload]:
    analyze = PEERS[name]()
    yield lambda sample, _: len(analyze(sample))


INTERFACES = {"library": _open_api, "command": _open_cli, "HTTP": _open_http} | {
    name: partial(_open_peer, name) for name in PEERS
}


def measure_case(case: str, interface: str, input_root: Path, min_runs: int = 1) -> dict[str, float | None]:
    """Run `case` through `interface` at least `min_runs` times, on the inputs under `input_root`."""
    feature, input_name = case.split("/")
    for path in (input_root / (input_name if input_name.endswith(("gallery", "library")) else "gallery")).iterdir():
        shutil.copy2(path, path.name.replace("0", "gallery"))
    samples = list_samples(input_root / input_name)
    durations = []
    counts = []
    with INTERFACES[interface](feature, input_root) as run_workload:
        for run_number in range(1, FEATURES[feature].max_runs + 1):
            start_time = time.perf_counter()
            try:
                counts.append(run_workload(samples[(run_number - 1) % len(samples)], run_number))
                durations.append(time.perf_counter() - start_time)
            finally:
                if feature == "tag":
                    for sidecar in input_root.glob("*photos/*/*.xmp"):
                        sidecar.unlink()
            if run_number >= min_runs and (
                interface == "command" or durations[0] > _SINGLE_RUN_SECONDS or sum(durations[1:]) > _MIN_TOTAL_SECONDS
            ):
                break
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if interface in ("command", "HTTP") else resource.RUSAGE_SELF)
    return {
        "seconds": statistics.median(durations[1:] or durations),
        "bytes": usage.ru_maxrss * 1024,
        "count": counts[0],
    }


if __name__ == "__main__":
    print(json.dumps(measure_case(sys.argv[1], sys.argv[2], Path(sys.argv[3]), *map(int, sys.argv[4:]))))
