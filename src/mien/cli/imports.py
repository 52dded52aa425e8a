"""Process settings that shorten the imports, which take most of a short command's run time."""

import gc
import os
from collections.abc import Generator
from contextlib import ExitStack, contextmanager

_BLAS_THREADS_VARIABLE = "OPENBLAS_NUM_THREADS"


@contextmanager
def speed_up_imports() -> Generator[None]:
    """Suspend garbage collection, and keep any OpenBLAS that is loaded in the block from starting threads.

    Imports allocate many objects and free almost none. A command limits BLAS to one thread anyway, and the idle threads
    would spin after they start.
    """
    with ExitStack() as cleanup:
        if gc.isenabled():
            gc.disable()
            cleanup.callback(_resume_garbage_collection)
        if _BLAS_THREADS_VARIABLE not in os.environ:
            os.environ[_BLAS_THREADS_VARIABLE] = "1"
            cleanup.callback(os.environ.pop, _BLAS_THREADS_VARIABLE)
        yield


def _resume_garbage_collection() -> None:
    gc.freeze()
    gc.unfreeze()  # together these move every object to the oldest generation, so the next collections skip them
    gc.enable()
