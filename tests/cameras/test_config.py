import pytest

from mien import MienError
from mien.cameras.config import load_config

DOOR = '[cameras.door]\nurl = "rtsp://127.0.0.1/door"\n'
BROKER = '[mqtt]\nurl = "mqtt://127.0.0.1"\n'


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text):
        (tmp_path / "cameras.toml").write_bytes(text.encode())
        return load_config(tmp_path / "cameras.toml")

    return write_and_load


def test_minimal_config_loads_with_bom_and_crlf(load_text):
    config = load_text("\ufeff" + DOOR.replace("\n", "\r\n"))
    assert config.cameras["door"].url == "rtsp://127.0.0.1/door"
    assert (config.retention.unnamed_days, config.retention.named_days) == (7, 30)


def test_password_variable_is_percent_encoded(load_text, monkeypatch):
    monkeypatch.setenv("WORD", "hu/sh@#")
    monkeypatch.setenv("WHOLE", "mqtt://ada:hush@127.0.0.1/home")
    config = load_text(DOOR.replace("//", "//ada:${WORD}@") + '[mqtt]\nurl = "${WHOLE}"')
    assert config.cameras["door"].url == "rtsp://ada:hu%2Fsh%40%23@127.0.0.1/door"
    assert config.mqtt.url == "mqtt://ada:hush@127.0.0.1/home"
    assert "hu" not in repr(config)


def test_certificate_path_is_relative_to_config_file(load_text, tmp_path):
    frigate = 'cameras.door.frigate = "door"\nfrigate = {url = "https://127.0.0.1", certificate = "frigate.pem"}\n'
    assert load_text(frigate + BROKER).frigate.certificate == tmp_path / "frigate.pem"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "cameras is missing"),
        ("[cameras.door]", "cameras.door needs either `url`"),
        ('[cameras]\nurl = "rtsp://ada:hush@127.0.0.1"', "cameras.url should be a [heading]"),
        (DOOR + "fps = 5", "cameras.door.fps is not a setting"),
        (DOOR + 'min_face = "40"', "cameras.door.min_face should be a number"),
        (DOOR + 'aspect_ratio = "16:0"', "cameras.door.aspect_ratio should be the width and the height"),
        (DOOR + "liveness = true", "cameras.door.liveness should be 'reject', 'require' or 'off'"),
        (DOOR + "frame_rate = 0", "cameras.door.frame_rate should be greater than or equal to 2"),
        (DOOR + "zones = [[0, 0, 960, 540]]", "cameras.door.zones should be [left, top"),
        (DOOR + "[retention]\nnamed_days = nan", "retention.named_days should be a finite number"),
        (DOOR.replace("rtsp://", "rstp://ada:hush@"), "cameras.door.url is not a camera"),
        (DOOR.replace("//", "//ada:hush/hush@"), "cameras.door.url is malformed"),
        (DOOR.replace("//", "//ada:${MIEN_UNSET}@"), "cameras.door.url needs the variable MIEN_UNSET"),
        (DOOR + '[mqtt]\nurl = "hush"\n[webhook]\nurl = "hush"', "host:port/topic. webhook.url is not a webhook URL"),
        ("[cameras.door]\nurl = rtsp://ada:hush@127.0.0.1", "line 2"),
        ('[cameras.door]\nfrigate = "door"\n' + BROKER, "needs both [frigate] and [mqtt]"),
        (DOOR + '[frigate]\nurl = "http://127.0.0.1"\npassword = "hush"', "frigate needs both `user`"),
    ],
)
def test_validation_error_names_key_and_omits_value(load_text, text, expected):
    with pytest.raises(MienError) as error_info:
        load_text(text)
    assert expected in str(error_info.value)
    assert "hush" not in str(error_info.value)
