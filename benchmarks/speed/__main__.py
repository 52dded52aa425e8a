"""Run the selected cases, each in a separate process, and print the result tables."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import speed
from benchmarks.data import DATA_ROOT, print_row
from benchmarks.peers import PEERS
from benchmarks.speed.cases import BREAKDOWN_INPUTS, CASES, FEATURES, SCALING_CASES, SUITES
from benchmarks.speed.worker import INTERFACES
from benchmarks.speed.workloads import ApiWorkloads
from mien.io.files import get_cache_directory

type Measurement = dict[str, float]
_REPOSITORY_ROOT = Path(__file__).parents[2]
_PYTHONPATH = os.pathsep.join(filter(None, [str(_REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]))
_CPU_IDS = sorted(os.sched_getaffinity(0))
failures: list[str] = []


def _run_module(
    module: str, *arguments: object, python: str = sys.executable, cpu_ids: Sequence[int] = _CPU_IDS
) -> Measurement | None:
    """Run `module` with `arguments` under `python` on `cpu_ids`, isolated from the user's settings and data.

    Return its last output line as JSON. If it fails, append the error to `failures` and return None.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MIEN_")}
        overrides = {
            "MIEN_DATA": DATA_ROOT.resolve(),
            "MIEN_HOME": temporary_directory,
            "MIEN_CACHE": temporary_directory,
            "PYTHONPATH": _PYTHONPATH,
        }
        process = subprocess.run(
            [python, "-m", f"benchmarks.speed.{module}", *map(str, arguments)],
            cwd=temporary_directory,
            env=environment | overrides,
            capture_output=True,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cpu_ids),
        )
    if process.returncode:
        failures.append(
            f"{module} {' '.join(map(str, arguments))}: exit code {process.returncode}\n{process.stderr[-1000:]}"
        )
        return None
    return json.loads(process.stdout.splitlines()[-1]) if process.stdout else {}


def _print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def _format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1e3 * seconds:.{int(seconds < 0.1)}f} ms"


def _format_cell(result: Measurement | None, baseline: Measurement | None = None) -> str:
    """Format the time, memory and count of `result`, with its time ratio to `baseline`."""
    if not result:
        return "failed"
    ratio = f" ({result['seconds'] / baseline['seconds']:.2f}x)" if baseline else ""
    count_text = "" if result["count"] is None else f", {result['count']:,} found"
    return f"{_format_duration(result['seconds'])}{ratio}, {result['bytes'] / 1e6:,.0f} MB{count_text}"


def _report_cases(cases: list[str], input_root: Path, peer_python: str | None) -> None:
    """Print a row for each of `cases`, with columns for the peers if `peer_python` is given."""
    interfaces = [name for name in INTERFACES if peer_python or name not in PEERS]
    _print_header("case", *interfaces)
    for case in cases:
        feature_name, input_name = case.split("/")
        feature = FEATURES[feature_name]
        is_supported = {
            "library": hasattr(ApiWorkloads, f"run_{feature_name}"),
            "command": bool(feature.command),
            "HTTP": bool(feature.request),
        } | dict.fromkeys(PEERS, input_name in feature.peers.split())
        results: dict[str, Measurement | None] = {}
        cells = dict.fromkeys(interfaces, "")
        for interface in filter(is_supported.get, interfaces):
            python = peer_python if peer_python and interface in PEERS else sys.executable
            results[interface] = _run_module("worker", case, interface, input_root, python=python)
            cells[interface] = _format_cell(results[interface], results["library"] if interface in PEERS else None)
        print_row(case, *cells.values())


def _report_breakdown(input_root: Path) -> None:
    _print_header("analyze", "time", "decoding", "inference", "other")
    for name in BREAKDOWN_INPUTS:
        if result := _run_module("breakdown", input_root / name):
            print_row(
                name, _format_duration(result.pop("seconds")), *(f"{fraction:.0%}" for fraction in result.values())
            )


def _report_scaling(input_root: Path) -> None:
    if len(_CPU_IDS) < 2:
        print(f"\nThe scaling report requires 2 CPUs, but {len(_CPU_IDS)} is available.")
        return
    _print_header("case", "two cores", "one core")
    for interface, case in SCALING_CASES.items():
        min_runs = 2 if interface == "library" else 1  # the first run loads the networks, on one core
        two_cores, one_core = (
            _run_module("worker", case, interface, input_root, min_runs, cpu_ids=_CPU_IDS[:count]) for count in (2, 1)
        )
        print_row(f"{case}, {interface}", _format_cell(two_cores), _format_cell(one_core, two_cores))


def main() -> None:
    reports = {"share": _report_breakdown, "cores": _report_scaling}
    parser = argparse.ArgumentParser(description=speed.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", default=["*"], help=f"any of these, or patterns: {[*SUITES, *reports, *CASES]}"
    )
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter with face_recognition and insightface")
    parser.add_argument("--scale", type=float, default=1, help="a size factor for the large inputs")
    parser.add_argument(
        "--inputs", type=Path, default=get_cache_directory() / "speed", help="the cache directory of the inputs"
    )
    options = parser.parse_args()
    selected = set()
    for pattern in options.names:
        matches = [name for name in (*CASES, *reports) if fnmatch(name, pattern) or CASES.get(name) == pattern]
        if not matches:
            parser.error(f"`names` contains {pattern!r}, which matches no case")
        selected.update(matches)
    peer_python = None
    if options.peers:
        peer_python = os.path.abspath(
            shutil.which(options.peers) or parser.error(f"--peers must be an executable, got {options.peers}")
        )

    input_root = options.inputs.resolve() / f"scale-{options.scale:g}"
    input_root.mkdir(parents=True, exist_ok=True)
    print(f"Building any missing inputs in {input_root}.", file=sys.stderr)
    input_names = {case.partition("/")[2] for case in selected}
    if "cores" in selected:
        input_names.update(case.partition("/")[2] for case in SCALING_CASES.values())
    if "share" in selected:
        input_names.update(BREAKDOWN_INPUTS)
    if "fit/portrait" in selected:
        input_names.add("aam")
    if _run_module("inputs", input_root, options.scale, *input_names) is not None:
        if cases := [case for case in CASES if case in selected]:
            _report_cases(cases, input_root, peer_python)
        for name, print_report in reports.items():
            if name in selected:
                print_report(input_root)
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
