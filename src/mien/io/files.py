"""Mien's directories, path handling, atomic writes, and the .npz container of model files."""

import io
import os
import zipfile
from collections.abc import Generator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import platformdirs
from numpy.typing import NDArray

from mien.errors import MienError, PackError, check_type

type StrPath = str | os.PathLike[str]

MAX_MODEL_BYTES = 2_000_000_000
_FORMAT_VERSIONS = {"aam": 2, "calibration": 3, "eigenfaces": 2}  # every other kind of file is at version 1
_REGISTRY_DIRECTORY = "unfinished"  # in the cache; holds one record per temporary file


def get_data_directory() -> Path:
    """Return the directory of the user's data: MIEN_HOME, or the platform's default."""
    return Path(os.environ.get("MIEN_HOME") or platformdirs.user_data_dir("mien", appauthor=False))


def get_cache_directory() -> Path:
    """Return the directory of files that can be regenerated: MIEN_CACHE, or the platform's default."""
    return Path(os.environ.get("MIEN_CACHE") or platformdirs.user_cache_dir("mien", appauthor=False))


def format_path(path: StrPath | bytes) -> str:
    """Return `path` as valid Unicode, for display, JSON and text columns. Each undecodable byte becomes U+FFFD."""
    try:
        encoded = os.fsencode(path)
    except UnicodeEncodeError:  # a surrogate that does not stand for a byte of a file name
        encoded = os.fsdecode(path).encode(errors="surrogatepass")
    return encoded.decode(errors="replace")


def to_path(value: Any, description: str) -> Path:
    """Convert the argument `value` to a `Path`. Raises `MienError`, naming it by `description`, for another type."""
    check_type(value, str | os.PathLike, f"{description} as a path")
    return Path(value)


def check_output_is_not_input(source: Path, output: Path) -> None:
    """Raise `MienError` if writing `output` would overwrite `source`."""
    if os.path.exists(source) and os.path.exists(output) and output.samefile(source):
        raise MienError(f"{output} is the input itself, which would be lost; write to another file.")


def read_text(path: StrPath, max_bytes: int, error_type: type[MienError] = MienError) -> str:
    """Read the UTF-8 file `path`. Raises `error_type` if it is unreadable or larger than `max_bytes`."""
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise error_type(
                f"{path} is over {max_bytes / 10**6:g} MB; check that it is the right file, or shorten it."
            )
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except OSError as error:
        raise error_type(f"{path} cannot be opened ({error.strerror}); check the path.") from error
    except UnicodeError as error:
        raise error_type(f'{path} is not UTF-8 text; save it as UTF-8, in a spreadsheet as "CSV UTF-8".') from error


@contextmanager
def translate_write_errors(path: StrPath) -> Generator[None]:
    """Re-raise an `OSError` in the block as a `MienError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise MienError(f"{path} cannot be written ({error.strerror or error}); choose another path.") from error


@contextmanager
def write_atomically(path: StrPath, *, private: bool = False) -> Generator[Path]:
    """Yield a temporary file that replaces `path` if the block succeeds. With `private`, only its owner can read it."""
    path = Path(path)
    with translate_write_errors(path):
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            raise OSError("it is a directory, a link or a device")
        remove_stale_temporary_files()
        temporary_path = path.parent / f".{uuid4().hex}{path.suffix}"
        path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
        with _register_temporary_file(temporary_path):
            try:
                temporary_path.touch(0o600 if private else 0o666)
                yield temporary_path
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)


def remove_stale_temporary_files() -> None:
    """Delete the temporary files of `write_atomically` that killed processes left behind, in any directory."""
    with suppress(OSError):
        for record_path in (get_cache_directory() / _REGISTRY_DIRECTORY).iterdir():
            with suppress(OSError, ValueError), _lock_record(record_path):  # times out if the writer is running
                if directory := os.fsdecode(record_path.read_bytes()):
                    Path(directory, record_path.name).unlink(missing_ok=True)
                record_path.unlink()


@contextmanager
def _register_temporary_file(temporary_path: Path) -> Generator[None]:
    """Record the directory of `temporary_path` in the cache, and keep the record locked during the block."""
    record_path = get_cache_directory() / _REGISTRY_DIRECTORY / temporary_path.name
    with ExitStack() as stack:
        with suppress(OSError):  # writing must succeed even if the cache is not writable
            for directory in (get_cache_directory(), record_path.parent):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(_lock_record(record_path))
            record_path.touch()
            stack.callback(record_path.unlink, missing_ok=True)
            record_path.write_bytes(os.fsencode(temporary_path.parent.absolute()))
        yield


@contextmanager
def _lock_record(record_path: Path) -> Generator[None]:
    """Hold the lock of `record_path`, and delete the lock file afterwards. Raises `TimeoutError` if it is held."""
    from filelock import FileLock  # slow to import

    lock_path = get_cache_directory() / "locks" / record_path.name
    with ExitStack() as stack, FileLock(lock_path, blocking=False, thread_local=False):
        stack.callback(lock_path.unlink, missing_ok=True)  # runs after the release
        yield


def save_arrays(path: StrPath, kind: str, arrays: Mapping[str, Any], *, private: bool = False) -> None:
    """Write `arrays` to `path` as a .npz file without pickles, tagged with `kind` and its format version.

    `private` is as for `write_atomically`.
    """
    with write_atomically(path, private=private) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, kind=kind, format=_FORMAT_VERSIONS.get(kind, 1), **arrays)


class ArrayArchive(dict[str, NDArray[Any]]):
    """The arrays of the file `path`, written by `save_arrays`.

    Raises:
        PackError: if the file is corrupt, too large, of a newer format version, or not of one of `kinds`; and on
            access to a missing key.
    """

    def __init__(self, path: StrPath, *kinds: str) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as zip_file:
                if sum(entry.file_size for entry in zip_file.infolist()) > MAX_MODEL_BYTES:
                    raise PackError(f"{path} unpacks to over {MAX_MODEL_BYTES // 10**9} GB; train a smaller model.")
            with np.load(path, allow_pickle=False) as arrays:
                super().__init__(arrays)
            self.kind = str(self["kind"])
            version = int(self["format"])
            if not all(array.dtype.kind in "biuU" or _is_finite_float(array) for array in self.values()):
                raise ValueError("it contains values that are not finite real numbers")
        except PackError:
            raise
        except Exception as error:  # a corrupt archive fails in zipfile, zlib or NumPy
            raise PackError(
                f"{path} is not a model file of Mien's ({error}); check the path, or make it again."
            ) from error
        if version > _FORMAT_VERSIONS.get(self.kind, 1):
            raise PackError(f"{path} was created by a newer Mien; upgrade Mien to open it.")
        if self.kind not in kinds:
            raise PackError(f"{path} holds a model of kind {self.kind!r}; expected {' or '.join(map(repr, kinds))}.")

    def __missing__(self, name: str) -> NDArray[Any]:
        raise PackError(f"{self.path} lacks the array {name!r}; make the file again.")

    @contextmanager
    def translate_errors(self) -> Generator[None]:
        """Re-raise any error from building a model out of these arrays as a `PackError` that names the file."""
        try:
            yield
        except PackError, MemoryError:
            raise
        except Exception as error:  # NumPy, SciPy and OpenCV share no narrower base class
            summary = str(error).partition("\n")[0].partition(";")[0]
            raise PackError(f"{self.path} is damaged ({summary}); make it again.") from error


def _is_finite_float(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and bool(np.isfinite(array).all())
