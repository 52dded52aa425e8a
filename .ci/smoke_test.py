"""Run an installed Mien on an image, a video, a library and a camera stream. Writes to the working directory."""

import io
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import av
import httpx
from PIL import Image, ImageOps
from tenacity import retry, stop_after_delay, wait_fixed

MIEN = Path(sys.executable).with_name("mien")
SAMPLES = Path(str(files("mien") / "samples"))
EXPECTED_NAME = "Barack Obama"
API_KEY = "smoke-test-key-0123456789"
FRAME_RATE = 10
FRAME = ImageOps.pad(Image.open(SAMPLES / "photos/speech.jpg"), (640, 480))
TIMEOUT_SECONDS = 120


class MjpegHandler(BaseHTTPRequestHandler):
    """Send `FRAME` as an endless MJPEG stream, as an IP camera does."""

    def do_GET(self) -> None:
        jpeg = io.BytesIO()
        FRAME.save(jpeg, "JPEG")
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(ConnectionError):
            while True:
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg.getvalue() + b"\r\n")
                time.sleep(1 / FRAME_RATE)


def run_mien(*arguments: str | Path) -> str:
    """Run `mien` with `arguments` and return its standard output."""
    return subprocess.check_output([MIEN, *arguments], text=True, timeout=TIMEOUT_SECONDS)


def write_video(path: str) -> None:
    """Write one second of `FRAME` to `path`."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, width=FRAME.width, height=FRAME.height)
        for _ in range(FRAME_RATE):
            container.mux(stream.encode(av.VideoFrame.from_image(FRAME)))
        container.mux(stream.encode())


def check_commands() -> None:
    """Check `enroll`, `identify`, `index` and `find`."""
    shutil.copytree(SAMPLES / "photos", "photos")
    write_video("photos/door.mp4")
    run_mien("enroll", SAMPLES / "people")
    assert EXPECTED_NAME in run_mien("identify", "photos/speech.jpg")
    assert EXPECTED_NAME in run_mien("identify", "photos/door.mp4", "--draw", "drawn")
    run_mien("index", "photos")
    search_results = run_mien("find", EXPECTED_NAME)
    assert "speech.jpg" in search_results, search_results
    assert "door.mp4" in search_results, search_results


@retry(stop=stop_after_delay(TIMEOUT_SECONDS), wait=wait_fixed(0.5), reraise=True)
def wait_until_present(client: httpx.Client) -> None:
    """Poll the server behind `client` until its camera sees `EXPECTED_NAME`."""
    cameras = client.get("/api/cameras").raise_for_status().text
    assert EXPECTED_NAME in cameras, cameras


def check_server() -> None:
    """Check the camera service, the API and the web page."""
    camera = ThreadingHTTPServer(("127.0.0.1", 0), MjpegHandler)
    threading.Thread(target=camera.serve_forever, daemon=True).start()
    Path("cameras.toml").write_text(f'[cameras.door]\nurl = "http://127.0.0.1:{camera.server_port}/live.mjpg"\n')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [MIEN, "serve", "--port", str(port), "--cameras", "cameras.toml"]
    with (
        subprocess.Popen(command, env=os.environ | {"MIEN_API_KEY": API_KEY}) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"x-api-key": API_KEY},
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
        ) as client,
    ):
        try:
            wait_until_present(client)
            response = client.post("/api/identify", files={"image": Path("photos/speech.jpg").read_bytes()})
            assert EXPECTED_NAME in response.text, response.text
            assert "<title>Mien" in client.get("/").text
            assert client.get("/page/main.js").headers["content-type"].startswith("text/javascript")
        finally:
            server.terminate()


if __name__ == "__main__":
    check_commands()
    check_server()
    print("The installed wheel works.")
