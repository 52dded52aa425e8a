from concurrent.futures import ThreadPoolExecutor

import pytest

from mien import MienError
from mien.server.settings import Settings, load_or_create_key
from tests.server.process import API_KEY


@pytest.mark.parametrize("fields", [{"key": ""}, {"key": "a b"}, {"origins": ("*",)}, {"hosts": ("nas:80",)}])
def test_malformed_settings_raise(fields):
    with pytest.raises(MienError):
        Settings(**{"key": API_KEY} | fields)


def test_concurrent_key_creation_yields_one_private_key(tmp_path):
    for trial_index in range(20):
        key_path = tmp_path / f"{trial_index}/api-key"
        with ThreadPoolExecutor(4) as pool:
            keys = set(pool.map(load_or_create_key, [key_path] * 4))
        assert keys == {load_or_create_key(key_path)}
        assert key_path.stat().st_mode & 0o077 == 0


def test_key_file_may_have_byte_order_mark_and_crlf(tmp_path):
    (tmp_path / "api-key").write_bytes(b"\xef\xbb\xbfmy-own-key \r\n")
    assert load_or_create_key(tmp_path / "api-key") == "my-own-key"
