"""Queries and edits that the tests of indexing share."""

import av
from PIL import Image


def get_photo(library, stem):
    (photo,) = (photo for photo in library.photos() if photo.path.stem == stem)
    return photo


def get_face(library, stem):
    (face,) = get_photo(library, stem).faces
    return face


def list_filenames(library):
    return sorted(photo.path.name for photo in library.photos())


def save_edited(source, target, edit=lambda image: image, **options):
    """Save `source`, changed by `edit`, as `target`. `source` is deleted if it is another path."""
    with Image.open(source) as image:
        edited = edit(image.convert("RGB"))
    source.unlink()
    target.parent.mkdir(exist_ok=True)
    edited.save(target, **options)


def write_clip(path, image_path, frame_count=4, frame_rate=2, quality=23):
    with Image.open(image_path) as image, av.open(path, "w") as container:
        image.thumbnail((400, 400))
        stream = container.add_stream("libx264", frame_rate, {"crf": str(quality), "preset": "ultrafast"})
        stream.cctx.width = image.width // 2 * 2
        stream.cctx.height = image.height // 2 * 2
        for _ in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
