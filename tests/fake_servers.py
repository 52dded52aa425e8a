"""Loopback servers for tests: an MJPEG camera, a webhook receiver, an MQTT broker and a subscriber."""

import io
import json
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import paho.mqtt.client as paho
from PIL import Image

from tests.sample_videos import make_frame

TIMEOUT_SECONDS = 120


def wait_until(condition):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Condition not met within {TIMEOUT_SECONDS} s"
        time.sleep(0.05)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def encode_jpeg(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


class FakeHttpServer:
    """An HTTP server that can be restarted on the same port. Subclasses define `handle_request(request)`."""

    def __init__(self):
        self.port = find_free_port()
        self._server = None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        methods = dict.fromkeys(["do_GET", "do_POST"], lambda request: self.handle_request(request))
        handler = type("Handler", (BaseHTTPRequestHandler,), methods | {"log_message": lambda *_: None})
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    @staticmethod
    def read_json_body(request):
        return json.loads(request.rfile.read(int(request.headers["Content-Length"])))

    @staticmethod
    def send_response(request, status, content=b"", **headers):
        request.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(content)


class FakeCamera(FakeHttpServer):
    """Streams, as Motion JPEG, the last image passed to `show`."""

    def __init__(self):
        super().__init__()
        self.show(make_frame(None))

    def show(self, pixels):
        self._jpeg = encode_jpeg(pixels)

    def handle_request(self, request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        with suppress(ConnectionError):
            while self._server is request.server:
                image = self._jpeg
                header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(image)}\r\n\r\n"
                request.wfile.write(header.encode() + image + b"\r\n")
                time.sleep(0.1)


class FakeWebhook(FakeHttpServer):
    def __init__(self):
        super().__init__()
        self.events = []

    def handle_request(self, request):
        self.events.append(self.read_json_body(request))
        self.send_response(request, 200)


class MosquittoServer:
    """A broker without persistence."""

    def __init__(self, directory):
        self.port = find_free_port()
        self._config_path = directory / "mosquitto.conf"
        self._process = None
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config_path.write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous true\n")

    def start(self):
        self._process = subprocess.Popen(["mosquitto", "-c", self._config_path], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)
        return self

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class MqttSubscriber:
    """Records the messages of every topic."""

    def __init__(self, broker):
        self.messages = []
        self.last_payloads = {}
        ready = threading.Event()
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self._client = client
        client.on_message = self._on_message
        client.on_subscribe = lambda *_: ready.set()
        client.connect("127.0.0.1", broker.port)
        client.subscribe("#", 1)
        client.loop_start()
        assert ready.wait(TIMEOUT_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic, payload):
        self._client.publish(topic, payload, 1).wait_for_publish(TIMEOUT_SECONDS)

    def get_json_payloads(self, topic):
        return [json.loads(message.payload) for message in [*self.messages] if message.topic == topic]

    def _on_message(self, _client, _data, message):
        self.messages.append(message)
        self.last_payloads[message.topic] = message.payload
