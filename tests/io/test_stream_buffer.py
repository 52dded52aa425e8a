import threading
from types import SimpleNamespace

import pytest

from mien.io import stream_buffer


def make_packet(number):
    return SimpleNamespace(number=number, is_keyframe=number % 10 == 0)


def test_lagging_consumer_resumes_at_newest_key_frame(monkeypatch):
    clock = SimpleNamespace(now=0)
    is_reading = threading.Event()
    has_arrived = threading.Event()
    monkeypatch.setattr(stream_buffer, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def generate_packets():
        yield make_packet(0)
        is_reading.wait()
        for number in range(1, 35):
            clock.now += 0.1
            yield make_packet(number)
        has_arrived.set()

    packets = stream_buffer.drop_stale_packets(generate_packets())
    assert next(packets).number == 0
    is_reading.set()
    has_arrived.wait()
    assert [packet.number for packet in packets] == [30, 31, 32, 33, 34]


def test_burst_is_delivered_whole_before_error(monkeypatch):
    monkeypatch.setattr(stream_buffer, "time", SimpleNamespace(monotonic=lambda: 0))

    def generate_packets():
        yield from map(make_packet, range(35))
        raise ConnectionError

    numbers = []
    with pytest.raises(ConnectionError):
        for packet in stream_buffer.drop_stale_packets(generate_packets()):
            numbers.append(packet.number)
    assert numbers == list(range(35))
