"""Load a stereo pair and validate it against the rig."""

import numpy as np

from mien.errors import MienError, PictureError
from mien.io.images import ImageSource, LazyImage
from mien.stereo.rig import Rig

_MIN_BASELINE_MM = 10


class ViewsError(PictureError):
    """Two images are not simultaneous views from the rig's two cameras."""


def views_of(rig: Rig, left: ImageSource, right: ImageSource | None = None) -> tuple[LazyImage, LazyImage]:
    """Load the two views of a stereo pair, and validate them against the rig.

    Args:
        rig: the two cameras.
        left, right: each a path, bytes, an open file, a PIL image or an RGB array. Without `right`, `left` holds
            both views, side by side.

    Returns:
        The left and the right image, each with RGB `pixels`.

    Raises:
        PictureError: if an image cannot be read.
        ViewsError: if the views are identical, or do not have the rig's aspect ratio.
        MienError: if the rig is not in millimetres.

    Example:
        >>> left, right = mien.stereo.views_of(mien.stereo.Rig.load("rig.json"), "side-by-side.jpg")
        >>> left.pixels.shape
        (480, 640, 3)
    """
    check_rig_unit(rig)
    views = load_views(left, right)
    check_view_sizes(rig, views, is_side_by_side=right is None)
    if _is_same_image(*views):
        raise ViewsError("The left and the right view are the same image; give one from each camera.")
    return views


def check_rig_unit(rig: Rig) -> None:
    """Raise `MienError` if the baseline of `rig` is too short to be in millimetres."""
    if rig.baseline < _MIN_BASELINE_MM:
        raise MienError(
            f"The rig's lenses are {rig.baseline:.3g} mm apart, so its unit is not millimetres; calibrate with "
            "the true --square, or add the unit to the file, as in `millimetres_per_unit: 1000` for metres."
        )


def load_views(left: ImageSource, right: ImageSource | None = None) -> tuple[LazyImage, LazyImage]:
    """Return the images `left` and `right`, or, without `right`, the two halves of `left`."""
    image = LazyImage.from_source(left)
    if right is not None:
        return image, LazyImage.from_source(right)
    if image.width % 2:
        raise ViewsError(
            f"{image.label} has the odd width {image.width}, so it is not two views side by side; "
            "give the right view too."
        )
    left_pixels, right_pixels = np.hsplit(image.pixels, 2)
    return LazyImage(left_pixels), LazyImage(right_pixels)


def check_view_sizes(rig: Rig, views: tuple[LazyImage, LazyImage], *, is_side_by_side: bool) -> None:
    """Raise `ViewsError` unless `rig` scales to the size of both `views`. `is_side_by_side` selects the message."""
    left_size, right_size = (f"{view.width}x{view.height}" for view in views)
    if rig.size:
        requirement = "the rig was calibrated at {}x{}, and scales only to the same aspect ratio".format(*rig.size)
    else:
        requirement = (
            "the rig was calibrated at about {:.0f}x{:.0f}, and has no `image_size` from which to scale"
        ).format(*2 * rig.left.matrix[:2, 2])
    if not _is_supported_size(rig, views[0].width, views[0].height):
        if is_side_by_side:
            raise ViewsError(
                f"As two views side by side, each is {left_size}, but {requirement}; "
                "give the right view too, or calibrate at this size."
            )
        raise ViewsError(f"The left view is {left_size}, but {requirement}; calibrate at this size.")
    if left_size != right_size:
        raise ViewsError(
            f"The left view is {left_size} and the right view is {right_size}; set both cameras to one resolution."
        )


def _is_supported_size(rig: Rig, width: int, height: int) -> bool:
    """Return True if `rig` applies to views of `width` x `height` pixels, after `Rig.resize`."""
    if rig.size:
        # Another aspect ratio means a crop at an unknown offset. A resized side may be rounded by up to a pixel.
        return abs(width * rig.size[1] - height * rig.size[0]) < max(rig.size)
    # The principal point is near the image centre.
    return bool((abs(rig.left.matrix[:2, 2] / (width, height) - 0.5) < 0.15).all())


def _is_same_image(left: LazyImage, right: LazyImage) -> bool:
    if left.encoded and right.encoded:
        return left.encoded == right.encoded
    middle_row = left.height // 2  # one row distinguishes nearly all pairs
    return np.array_equal(left.pixels[middle_row], right.pixels[middle_row]) and np.array_equal(
        left.pixels, right.pixels
    )
