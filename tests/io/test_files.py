import errno
from pathlib import Path

import pytest

from tdamci_bids.errors import InvalidDataError, MissingInputError, OutputError
from tdamci_bids.io.files import read_json, read_text, remove_partial_files, write_chunks
from tdamci_bids.io.format_version import FORMAT_FIELD, FORMAT_VERSION, check_format_version
from tdamci_bids.io.npz import read_arrays
from tdamci_bids.io.tsv import read_output_table

READERS = [read_text, read_json, read_arrays, read_output_table]


@pytest.mark.parametrize("read", READERS)
def test_reader_rejects_unreadable_file(tmp_path, monkeypatch, read):
    def deny_access(path, *_arguments):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    (tmp_path / "file").touch()
    monkeypatch.setattr(Path, "open", deny_access)  # root can read a file of any mode
    with pytest.raises(MissingInputError):
        read(tmp_path / "file")


@pytest.mark.parametrize("read", READERS)
def test_reader_rejects_dangling_link(tmp_path, read):
    (tmp_path / "link").symlink_to(tmp_path / "absent")
    with pytest.raises(MissingInputError, match="datalad get"):
        read(tmp_path / "link")


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("name", ["file", "file.gz"])
def test_reader_rejects_damaged_file(tmp_path, read, name):
    (tmp_path / name).write_bytes(b"\xff\xfe\x00damaged")
    with pytest.raises(InvalidDataError):
        read(tmp_path / name)


def test_write_chunks_keeps_previous_content_on_failure(tmp_path):
    def generate_chunks():
        yield b"new"
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "file").write_bytes(b"previous")
    with pytest.raises(OutputError):
        write_chunks(tmp_path / "file", generate_chunks())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_write_chunks_survives_removal_of_partial_file(tmp_path):
    def generate_chunks():
        yield b"first "
        remove_partial_files(tmp_path, recursive=True)
        yield b"second"

    write_chunks(tmp_path / "nested" / "file", generate_chunks())
    assert (tmp_path / "nested" / "file").read_bytes() == b"first second"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_check_format_version_accepts_released_formats(version):
    assert check_format_version({FORMAT_FIELD: version}, Path()) == {FORMAT_FIELD: version}


@pytest.mark.parametrize("document", [{}, {FORMAT_FIELD: FORMAT_VERSION + 1}, {FORMAT_FIELD: "1"}])
def test_check_format_version_rejects_other_formats(document):
    with pytest.raises(InvalidDataError):
        check_format_version(document, Path())
