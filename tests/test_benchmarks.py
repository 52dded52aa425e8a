"""The accuracy benchmark's metrics, and its independence from training."""

import ast
import importlib
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import benchmarks
from benchmarks.accuracy import compute_ten_fold_accuracy, evaluate_detections

TRAINING_DIRECTORY = Path(__file__).parents[1] / "training"


def find_imported_packages(source):
    """Return the top-level packages that the Python code `source` imports, at any nesting depth."""
    module_names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            module_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            module_names.append(node.module)
    return {name.partition(".")[0] for name in module_names}


def test_benchmark_modules_import():
    """Nothing else imports most benchmarks, so a rename would break them unnoticed."""
    module_names = {module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")}
    assert "benchmarks.speed.inputs" in module_names
    # These need menpofit, PyTorch and Linux.
    excluded_names = {"benchmarks.aam_menpofit", "benchmarks.embedder_ablation", "benchmarks.speed.__main__"}
    for module_name in sorted(module_names - excluded_names):
        importlib.import_module(module_name)


def test_ten_fold_accuracy_uses_threshold_from_other_folds():
    is_genuine = np.tile([True, False], 10)
    scores = np.where(is_genuine, 5.0, 1.0)
    scores[:2] = [3, -np.inf]  # the first fold's own optimal threshold would accept this genuine pair
    assert compute_ten_fold_accuracy(scores, is_genuine) == 0.95


def test_evaluate_detections_ignores_small_faces():
    ground_truth = np.array([[0, 0, 60, 60], [100, 0, 160, 60], [200, 0, 220, 20], [300, 0, 320, 20]])
    detections = [(5, 5, 55, 55), (200, 0, 220, 20), (400, 0, 460, 60)]
    assert evaluate_detections([detections], [ground_truth]) == (0.5, 1)


@pytest.mark.parametrize("source", ["import benchmarks.data as data", "def load():\n    from benchmarks import data"])
def test_find_imported_packages_detects_both_import_forms(source):
    assert find_imported_packages(source) == {"benchmarks"}


def test_training_does_not_import_benchmarks():
    """Training on the benchmarks' degradations would inflate the reported accuracy."""
    paths = sorted(TRAINING_DIRECTORY.rglob("*.py"))
    assert TRAINING_DIRECTORY / "simulate" in {path.parent for path in paths}
    assert [path for path in paths if "benchmarks" in find_imported_packages(path.read_text("utf-8"))] == []
