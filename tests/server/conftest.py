import io
import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from PIL import ExifTags, Image

import mien
from mien.server.app import create_app
from mien.server.runner import create_listener, get_base_url
from mien.server.settings import Settings
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, HOPPER, OBAMA, SPEECH, read_pixels
from tests.sample_videos import make_frame, write_video
from tests.server.process import API_KEY, create_client


@contextmanager
def serve_in_thread(app):
    """Serve `app` on a free loopback port, and yield an authenticated client."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with create_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        base_url = get_base_url(listener)
        thread.start()
        try:
            with create_client(base_url) as client:
                client.get("/health").raise_for_status()
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start_server(gallery):
    """A function that serves `gallery` with the given `Settings` fields, and returns a client."""
    with ExitStack() as stack:

        def start(**settings):
            return stack.enter_context(serve_in_thread(create_app(gallery, Settings(API_KEY, **settings))))

        yield start


@pytest.fixture
def client(start_server):
    return start_server()


@pytest.fixture(scope="session")
def encode_image():
    """A function that encodes an array as an image file, and returns its bytes."""

    def encode(pixels, image_format="PNG", **options):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, image_format, **options)
        return buffer.getvalue()

    return encode


def write_library_files(directory):
    """Create `directory` with three images of Obama (one with Biden), three of Hopper and a video of Collins.

    The images are dated 2010 to 2015, in that order. Returns `directory`.
    """
    directory.mkdir()
    source_paths = {"speech": SPEECH, "portrait": OBAMA, "two": BIDEN_AND_OBAMA}
    source_paths |= {f"stranger-{index}": HOPPER for index in range(3)}
    for index, (stem, source_path) in enumerate(source_paths.items()):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{2010 + index}:06:01 12:00:00"
        pixels = read_pixels(source_path)[4 * index :]  # cropped, so that no two files are duplicates
        Image.fromarray(pixels).save(directory / f"{stem}.jpg", exif=exif, quality=92)
    write_video(directory / "clip.mp4", [make_frame(None)] * 20 + [make_frame(COLLINS)] * 15)
    return directory


@pytest.fixture
def library(gallery, tmp_path):
    """A library of the files from `write_library_files`. Hopper and Biden are not enrolled."""
    library = mien.Library(gallery)
    library.index([write_library_files(tmp_path / "pictures")])
    return library
