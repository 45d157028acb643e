import hashlib
import os
import time

import pytest

from tdamci_bids.errors import MissingInputError
from tdamci_bids.io import content_hash
from tdamci_bids.io.content_hash import compute_file_hash


@pytest.fixture
def cached_path(tmp_path, monkeypatch):
    """A file whose hash is in the cache ``tmp_path / "cache"``."""
    monkeypatch.setattr(content_hash, "MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(content_hash, "MIN_CACHED_AGE_SECONDS", 0.02)
    path = tmp_path / "image.nii"
    path.write_bytes(b"before")
    time.sleep(0.03)
    compute_file_hash(path, tmp_path / "cache")
    return path


def test_compute_file_hash_does_not_read_a_cached_file_again(cached_path, tmp_path, monkeypatch):
    expected = hashlib.sha256(b"before").hexdigest()[:20]
    monkeypatch.delattr(hashlib, "file_digest")
    assert compute_file_hash(cached_path, tmp_path / "cache") == expected


def test_compute_file_hash_notices_new_content_of_equal_size_and_mtime(cached_path, tmp_path):
    status = cached_path.stat()
    cached_path.write_bytes(b"after!")
    os.utime(cached_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(0.03)
    actual = compute_file_hash(cached_path, tmp_path / "cache")
    assert actual == hashlib.sha256(b"after!").hexdigest()[:20]


def test_compute_file_hash_rejects_a_dangling_link(tmp_path):
    (tmp_path / "link").symlink_to("absent")
    with pytest.raises(MissingInputError):
        compute_file_hash(tmp_path / "link")
