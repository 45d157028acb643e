"""Errors that a user can fix. Each message names the file, the cause and the remedy.

The docstrings of the direct subclasses describe the exit codes in the Boutiques descriptor.
"""

import errno

# The file system is full or read-only, which only a write can discover.
STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class TdamciError(Exception):
    """An error that is reported as a message and an exit code, without a traceback."""

    exit_code = 1


class UsageError(TdamciError):
    """The options contradict each other, or the existing outputs."""

    exit_code = 2


class InvalidBidsError(TdamciError):
    """A file that this run reads violates the BIDS specification."""

    exit_code = 16


class EmptySelectionError(TdamciError):
    """No scan or subject matches the selection."""

    exit_code = 18


class InvalidDataError(TdamciError):
    """The data exist, but cannot be parsed or analyzed."""

    exit_code = 65


class MissingInputError(TdamciError):
    """An input file or a program does not exist or cannot be opened."""

    exit_code = 66


class OutputError(TdamciError):
    """The output or work directory cannot be written."""

    exit_code = 73


class LockedError(OutputError):
    """Another job holds the lock on a directory."""
