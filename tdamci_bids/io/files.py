"""Atomic writes, and reads whose errors name the file."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from isal import igzip, isal_zlib

from tdamci_bids import limits
from tdamci_bids.errors import InvalidDataError, MissingInputError, OutputError

DECOMPRESSION_ERROR = cast(type[Exception], isal_zlib.error)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` into an `OutputError` that names ``path``."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written ({error.strerror})") from error


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Check that ``path`` exists, and convert the errors of reading it.

    Raises
    ------
    MissingInputError
        If the operating system cannot open or read the file.
    InvalidDataError
        If its content cannot be decompressed, decoded or parsed.
    """
    check_file_exists(path)
    try:
        yield
    except UnicodeDecodeError as error:
        raise InvalidDataError(
            f"{path}: its encoding is not UTF-8; save it as UTF-8 (in Excel, 'CSV UTF-8')"
        ) from error
    except (OSError, EOFError, ValueError, DECOMPRESSION_ERROR) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise MissingInputError(f"{path}: cannot be read ({error.strerror})") from error
        raise InvalidDataError(f"{path}: the file is damaged ({error})") from error


def write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    """Write ``chunks`` to a hidden temporary file, then rename it to ``path``."""
    partial_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial_path.open("w+b") as file:
                file.writelines(chunks)
                file.flush()
                try:
                    partial_path.replace(path)
                except FileNotFoundError:
                    # Another job called remove_partial_files; the open file is still readable.
                    file.seek(0)
                    write_chunks(path, file)
        finally:
            partial_path.unlink(missing_ok=True)


def compress_if_gzip(path: Path, content: bytes) -> bytes:
    """Compress ``content``, reproducibly, if the suffix of ``path`` is ``.gz``."""
    return igzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content


def write_bytes(path: Path, content: bytes) -> None:
    """Write ``content`` atomically, compressed if the suffix of ``path`` is ``.gz``."""
    write_chunks(path, [compress_if_gzip(path, content)])


def remove_partial_files(directory: Path, *, recursive: bool = False) -> None:
    """Remove the temporary files that killed jobs left in ``directory``.

    A concurrent `write_chunks` whose temporary file is removed still succeeds.
    """
    for path in directory.glob("**/.*.partial" if recursive else ".*.partial"):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write ``text`` as UTF-8 with `write_bytes`."""
    write_bytes(path, text.encode())


def write_json(path: Path, document: Any) -> None:
    """Write ``document`` as indented JSON with `write_bytes`."""
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_file_exists(path: Path) -> None:
    """Raise `MissingInputError` if ``path`` is absent, a dangling link or inaccessible."""
    try:
        path.stat()
    except FileNotFoundError:
        if path.is_symlink():
            raise MissingInputError(
                f"{path}: is a dangling symbolic link; in a DataLad dataset, run 'datalad get'"
            ) from None
        raise MissingInputError(f"{path}: no such file") from None
    except OSError as error:
        raise MissingInputError(f"{path}: cannot be read ({error.strerror})") from error


def open_file(path: Path) -> IO[bytes]:
    """Open ``path`` for binary reading, decompressed if its suffix is ``.gz``."""
    if path.suffix == ".gz":
        return cast(IO[bytes], igzip.open(path))
    return path.open("rb")


def read_text(path: Path) -> str:
    """Read UTF-8 text of at most `limits.MAX_TEXT_BYTES` with `open_file`."""
    with wrap_read_errors(path), open_file(path) as file:
        content = file.read(limits.MAX_TEXT_BYTES + 1)
        if len(content) > limits.MAX_TEXT_BYTES:
            raise InvalidDataError(
                f"{path}: its size exceeds the limit of {limits.MAX_TEXT_BYTES // 2**20} MB"
            )
        return content.decode("utf-8-sig")


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that contains one JSON object."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InvalidDataError(f"{path}: not valid JSON ({error})") from error
    if not isinstance(document, dict):
        raise InvalidDataError(f"{path}: contains a {type(document).__name__}, not a JSON object")
    return document
