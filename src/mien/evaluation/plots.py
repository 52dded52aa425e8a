"""Matplotlib plots for HTML reports."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mien.io.html import build_data_url


def create_axes(title: str, x_label: str, y_label: str) -> Axes:
    """Create a figure with one gridded axes that has `title`, `x_label` and `y_label`."""
    axes = Figure((4.6, 3.6), layout="constrained").add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    return axes


def encode_plot(axes: Axes, image_format: str = "png") -> str:
    """Return the figure of `axes` as a data URL in `image_format`: "png", or "jpeg" for photographs."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, dpi=140)
    return build_data_url(buffer.getvalue(), f"image/{image_format}")
