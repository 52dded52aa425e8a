"""Image grids and line plots for the reports. They show no file or person name."""

from collections.abc import Mapping, Sequence

import matplotlib.figure
import numpy as np
from numpy.typing import ArrayLike

from mien.arrays import FloatArray, ImageArray
from mien.evaluation.plots import create_axes, encode_plot
from mien.reproduction.results import Figure

_TILE_INCHES = 1.05
_LABEL_INCHES = 1.6


def draw_image_grid(
    caption: str, rows: Mapping[str, Sequence[ImageArray]], column_labels: Sequence[str] = ()
) -> Figure:
    """Draw `rows`, which maps labels to RGB or grey uint8 images, under `column_labels` and with `caption`."""
    column_count = max(map(len, rows.values()))
    size = (_LABEL_INCHES + column_count * _TILE_INCHES, len(rows) * _TILE_INCHES + 0.4 * bool(column_labels))
    figure = matplotlib.figure.Figure(size)
    spacing = {"left": _LABEL_INCHES / size[0], "right": 1, "bottom": 0, "top": len(rows) * _TILE_INCHES / size[1]}
    grid = figure.add_gridspec(len(rows), column_count, wspace=0.04, hspace=0.04, **spacing)
    for row_index, (label, images) in enumerate(rows.items()):
        for column_index, image in enumerate(images):
            axes = figure.add_subplot(grid[row_index, column_index])
            axes.set_axis_off()
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            if column_index == 0:
                axes.text(-0.08, 0.5, label, transform=axes.transAxes, ha="right", va="center", size=9)
            if row_index == 0 and column_labels:
                axes.set_title(column_labels[column_index], size=9)
    return Figure(caption, encode_plot(axes, "jpeg"))


def draw_curves(
    caption: str,
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]],
    axis_labels: tuple[str, str],
    **properties: object,
) -> Figure:
    """Plot `curves`, which maps labels to (x, y), with `caption`, `axis_labels` and Matplotlib axes `properties`."""
    axes = create_axes("", *axis_labels)
    for label, (x, y) in curves.items():
        line_style = "--" if label.startswith("paper") else "-"
        axes.plot(x, y, line_style, marker="o" if np.size(x) < 10 else "", label=label)
    axes.set(**properties)
    axes.legend(fontsize=8)
    return Figure(caption, encode_plot(axes))


def scale_to_grey(values: FloatArray) -> ImageArray:
    """Map signed `values` to uint8, with zero at mid-grey and the largest magnitude at black or white."""
    return np.asarray(127.5 + 127.5 * values / max(float(np.abs(values).max()), 1e-12)).astype(np.uint8)
