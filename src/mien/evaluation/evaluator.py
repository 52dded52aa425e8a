"""Measure error rates on a user's labelled images."""

from typing import Any

from mien.batch import ProgressCallback
from mien.engine import Engine
from mien.errors import MienError, check_type
from mien.evaluation.pairs import read_pairs
from mien.evaluation.summary import compute_summary
from mien.evaluation.trials import LabelledDataset, label_pair_images, score_all_pairs, score_listed_pairs
from mien.io.discovery import find_labeled_images
from mien.io.files import StrPath, to_path


def evaluate(
    engine: Engine,
    source: StrPath,
    *,
    pictures: StrPath | None = None,
    output: StrPath | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Measure error rates on labelled images. An image without a detected face counts as an error.

    Args:
        engine: the engine to evaluate.
        source: a directory with one subdirectory per person, LFW's pairs.txt, or a CSV file of pairs.
        pictures: the directory of the pairs' images. Defaults to the directory of `source`.
        output: the path of an HTML report to write, with plots and the worst errors.
        progress: called with (done, total) after each image.

    Returns:
        What `mien evaluate --json` prints. Rates are fractions in [0, 1]. "default_fnmr" and "default_fmr" apply at
        score 3; "eer" and, given enough pairs, "fnmr@0.001" and similar keys have 95% "intervals"; "splits" has the
        rates by light, pose and occlusion; and "identification", for a directory, has ranks and open-set rates.

    Raises:
        MienError: if `source` cannot be read, or lacks genuine or impostor pairs.

    Example:
        >>> summary = mien.evaluate(mien.Engine(), "people")
        >>> summary["genuine_pairs"], summary["default_fnmr"], summary["default_fmr"]
        (3, 0.0, 0.0)
    """
    check_type(engine, Engine, "a mien.Engine first")
    source_path = to_path(source, "`source`")
    if output is not None and to_path(output, "`output`").suffix.lower() not in (".html", ".htm"):
        raise MienError(f"The report path must end in .html, got {output}.")
    is_directory = source_path.is_dir()
    if is_directory:
        dataset = LabelledDataset.from_images(engine, find_labeled_images(source_path), progress)
        trials = score_all_pairs(engine, dataset)
    else:
        pairs = read_pairs(source_path, None if pictures is None else to_path(pictures, "`pictures`"))
        dataset = LabelledDataset.from_images(engine, label_pair_images(pairs), progress)
        trials = score_listed_pairs(engine, dataset, pairs)
    summary = compute_summary(engine, dataset, trials, with_identification=is_directory)
    if output is not None:
        from mien.evaluation.report import write_report  # Matplotlib is slow to import

        write_report(output, summary, dataset, trials)
    return summary
