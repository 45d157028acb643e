"""Logging, signal handling and exit codes, shared by all commands."""

import atexit
import gc
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from tdamci_bids.errors import STORAGE_ERRNOS, MissingInputError, OutputError, TdamciError

log = logging.getLogger("tdamci")

INTERNAL_ERROR_EXIT_CODE = 70
_SIGNAL_EXIT_CODE_OFFSET = 128


class _SignalInterrupt(KeyboardInterrupt):
    """SIGINT or SIGTERM was received; the argument is the signal number."""


def _raise_interrupt(signal_number: int, _frame: FrameType | None) -> None:
    raise _SignalInterrupt(signal_number)


@contextmanager
def wrap_os_errors(*output_directories: Path) -> Iterator[None]:
    """Convert an `OSError` that no reader or writer has handled, according to its path.

    Raises
    ------
    OutputError
        If the path is in one of ``output_directories``, or the storage is full or read-only.
    MissingInputError
        For any other path.
    """
    try:
        yield
    except OSError as error:
        if error.errno in STORAGE_ERRNOS:
            name = error.filename or "the output"
            raise OutputError(f"{name}: cannot be written ({error.strerror})") from error
        if error.filename is None:
            raise
        path = Path(str(error.filename)).absolute()
        if any(path.is_relative_to(directory) for directory in output_directories):
            raise OutputError(f"{path}: cannot be written ({error.strerror})") from error
        raise MissingInputError(f"{path}: cannot be read ({error.strerror})") from error


def run_with_error_handling(program: str, function: Callable[[], int]) -> int:
    """Call ``function`` and return its exit code, or log its exception and return that one's.

    ``program`` prefixes the messages. Tracebacks are logged at the debug level.
    """
    gc.set_threshold(100_000)  # at the default, collection is a fifth of the import time
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes 0.2 s
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.propagate = False
    log.setLevel(logging.INFO)
    previous_handlers = {
        signal_number: signal.signal(signal_number, _raise_interrupt)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with wrap_os_errors():
            return function()
    except _SignalInterrupt as interrupt:
        log.error("%s: interrupted. Run the same command to resume.", program)
        return _SIGNAL_EXIT_CODE_OFFSET + int(interrupt.args[0])
    except TdamciError as error:
        log.debug("", exc_info=True)
        log.error("%s: error: %s", program, error)
        return error.exit_code
    except Exception as error:
        log.debug("", exc_info=True)
        log.error(
            "%s: unexpected %s: %s (-v shows the traceback)", program, type(error).__name__, error
        )
        return INTERNAL_ERROR_EXIT_CODE
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
