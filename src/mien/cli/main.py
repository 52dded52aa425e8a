"""The entry point: standard streams, signal handling, error reporting and exit codes."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from mien.cli.imports import speed_up_imports
from mien.cli.output import EXIT_ERROR, StderrLogHandler, print_version, print_warning
from mien.errors import MienError

# Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def main() -> None:
    """Run the command in `sys.argv`. An error prints one line to stderr, or a traceback if MIEN_DEBUG is set."""
    atexit.register(gc.freeze)  # the final collections would spend 0.2 s on memory that the exit frees anyway
    logging.getLogger("mien").addHandler(StderrLogHandler())
    _configure_streams()
    is_debug = bool(os.environ.get("MIEN_DEBUG"))
    if not is_debug:
        warnings.simplefilter("ignore")
    try:
        _run_app()
    except Exception as error:
        if is_debug:
            raise
        if not isinstance(error, BrokenPipeError):
            print_warning(_format_error(error))
        sys.exit(EXIT_ERROR)
    finally:
        _flush_streams()


def _configure_streams() -> None:
    """Replace a closed stream, which Python sets to None, and make stdout line-buffered UTF-8."""
    sys.stdout = sys.stdout or io.StringIO()
    sys.stderr = sys.stderr or io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)


def _run_app() -> None:
    if sys.argv[1:] == ["--version"]:  # importing Typer and its pydantic would triple the run time
        print_version()
        return
    # During the imports, SIGINT kills the process: there is nothing to clean up, and a traceback would not help.
    is_interruptible = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_interruptible:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with ExitStack() as import_phase:
            import_phase.enter_context(speed_up_imports())
            from mien.cli.app import app

            app(prog_name="mien", obj=_configure_process(import_phase, is_interruptible))
    except SystemExit as exit_request:
        # Typer turns a broken pipe into exit code 1, which `verify` uses for "no match".
        if isinstance(exit_request.__context__, BrokenPipeError):
            raise exit_request.__context__ from None
        raise


@contextmanager
def _configure_process(import_phase: ExitStack, is_interruptible: bool) -> Generator[None]:
    """Close `import_phase`, and set up the process for one command. Handle SIGINT if `is_interruptible`."""
    from mien.io.files import remove_stale_temporary_files
    from mien.parallel import limit_blas_threads

    import_phase.close()
    if is_interruptible:
        signal.signal(signal.SIGINT, _handle_interrupt)
    for signal_number in _TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) is signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(signal_number, _handle_termination)
    remove_stale_temporary_files()
    with limit_blas_threads():
        yield


def _handle_interrupt(*_: object) -> NoReturn:
    """Raise on the first SIGINT. A second one kills the process, since raising again would abort the threads."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


def _handle_termination(signal_number: int, _: object) -> NoReturn:
    """Unwind the stack so that temporary files are deleted, then re-raise `signal_number` for the parent process."""
    for termination_signal in _TERMINATION_SIGNALS:  # shells and `timeout` send the signal twice
        signal.signal(termination_signal, signal.SIG_IGN)
    atexit.register(signal.raise_signal, signal_number)
    atexit.register(signal.signal, signal_number, signal.SIG_DFL)  # exit handlers run in reverse order
    sys.exit(128 + signal_number)


def _format_error(error: Exception) -> str:
    """Return a one-line message with the cause of `error` and a remedy."""
    match error:
        case MienError():
            return str(error)
        case MemoryError():
            return "Out of memory; use smaller or fewer images, or free some memory."
        case OSError():
            path = error.filename or "A file or the output"
            return f"{path} cannot be used ({error.strerror or error}); check its path, permissions and disk space."
    return f"Unexpected {error!r}; set MIEN_DEBUG=1 for a traceback, and report it."


def _flush_streams() -> None:
    """Flush stdout and stderr, and discard what cannot be written: a retry at exit would change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
