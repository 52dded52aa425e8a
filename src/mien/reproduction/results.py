"""The results of an experiment: tables that include the paper's values, findings and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

type Rows = Mapping[str, Sequence[float | None]]
"""Row label -> one value per column, or None where there is no value."""

_SIGNIFICANCE_LEVEL = 0.05
_MISSING_VALUE = "-"


@dataclass(frozen=True)
class Table:
    """Mien's measurements and the paper's, in the same columns.

    Attributes:
        title: names the measure and its unit.
        columns: the headings of the value columns.
        rows: Mien's measurements. Integers are counts.
        paper_rows: the published values, which were measured on other data.
        findings: sentences that are computed from the measurements.
        decimals: the number of decimal places of a float.
    """

    title: str
    columns: Sequence[str]
    rows: Rows
    paper_rows: Rows = field(default_factory=dict)
    findings: Sequence[str] = ()
    decimals: int = 1

    def format_rows(self) -> list[list[str]]:
        """Return the cells of `rows` and then of `paper_rows`, each starting with its label."""
        paper_rows = {f"paper: {label}": values for label, values in self.paper_rows.items()}
        return [[label, *map(self._format_value, values)] for label, values in {**self.rows, **paper_rows}.items()]

    def format_lines(self) -> list[str]:
        """Return the title, an aligned Markdown table and the findings, as lines of text."""
        rows = [["", *self.columns], *self.format_rows()]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = [self.title, ""]
        for label, *values in rows:
            cells = [label.ljust(widths[0]), *map(str.rjust, values, widths[1:], strict=True)]
            lines.append(f"| {' | '.join(cells)} |")
        return [*lines, "", *self.findings] if self.findings else lines

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien reproduce --json` prints for this table."""
        return {
            "title": self.title,
            "columns": self.columns,
            "mien": self.rows,
            "paper": self.paper_rows,
            "findings": self.findings,
        }

    def _format_value(self, value: float | None) -> str:
        if value is None:
            return _MISSING_VALUE
        return str(value) if isinstance(value, int) else f"{value:.{self.decimals}f}"


class Figure(NamedTuple):
    """An image as a data `url`, with its `caption`."""

    caption: str
    url: str


@dataclass(frozen=True)
class Reproduction:
    """The results of one paper's experiment.

    Attributes:
        title: names the method and the paper.
        data: the data on which Mien's values are measured.
        paper_data: the data on which the paper's values were measured.
        tables, figures: in display order.
    """

    title: str
    data: str
    paper_data: str
    tables: Sequence[Table]
    figures: Sequence[Figure]

    def format_lines(self) -> list[str]:
        """Return everything but the figures, as lines of text."""
        lines = [self.title, "", f"Mien's data. {self.data}", "", f"The paper's data. {self.paper_data}"]
        for table in self.tables:
            lines += ["", *table.format_lines()]
        return lines


def compute_percentage(outcomes: NDArray[Any]) -> float | None:
    """Return the mean of `outcomes`, which are from 0 to 1, as a percentage, or None if there are none."""
    return 100 * float(outcomes.mean()) if outcomes.size else None


def describe_effect(
    method: str,
    baseline: str,
    values: NDArray[Any],
    baseline_values: NDArray[Any],
    means_format: str = "{:.1%} against {:.1%}",
) -> str:
    """Return a sentence on whether a method improves on a baseline, by a two-sided sign test at the 5% level.

    Args:
        method, baseline: their names in the sentence.
        values, baseline_values: non-empty outcomes on the same test cases. Higher is better.
        means_format: formats the means of `values` and `baseline_values`.
    """
    differences = values.astype(float) - baseline_values
    change_count = int(np.count_nonzero(differences))
    win_count = int((differences > 0).sum())
    is_significant = change_count > 0 and binomtest(win_count, change_count).pvalue < _SIGNIFICANCE_LEVEL
    is_consistent = (2 * win_count - change_count) * differences.mean() > 0
    verdict = "does not differ significantly from"
    if is_significant and is_consistent:
        verdict = "is better than" if differences.mean() > 0 else "is worse than"
    return f"{method} {verdict} {baseline}: {means_format.format(values.mean(), baseline_values.mean())}."
