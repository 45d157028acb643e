"""Cohorts whose scans exist only in memory, so that assembly is tested without derivatives."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import compute_atlas_hash
from tdamci_bids.bids.entities import get_natural_sort_key
from tdamci_bids.group.cohort.assembly import select_cohort
from tdamci_bids.io.files import write_text
from tdamci_bids.io.format_version import FORMAT_VERSION
from tdamci_bids.outputs.paths import ScanFiles
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.settings import make_settings

TOY_ATLAS = Atlas("Toy", tuple(range(1, 13)), tuple(f"roi{k}" for k in range(1, 13)), ("A",) * 12)
_ATLAS_HASH = compute_atlas_hash(TOY_ATLAS)


@dataclass(frozen=True)
class MemoryScan(ScanDerivatives):
    timeseries: np.ndarray

    @property
    def content_hash(self):
        return str(zlib.crc32(self.timeseries.tobytes()))

    def load_timeseries(self, atlas):
        return self.timeseries


def make_scan(name, n_volumes=80, repetition_time=2.0, timeseries=None, **metadata):
    """Return a scan of white noise that is seeded by ``name``; ``metadata`` are sidecar fields."""
    if timeseries is None:
        timeseries = np.random.default_rng(zlib.crc32(name.encode())).normal(size=(n_volumes, 12))
    defaults = {
        "RepetitionTime": repetition_time,
        "UsableVolumes": len(timeseries),
        "TdamciFormatVersion": FORMAT_VERSION,
        "Units": "percent",
        "RequestedUnits": "percent",
        "Acquisition": {},
        "MissingRegions": [],
        "Settings": {"units": "percent"},
        "AtlasDigest": _ATLAS_HASH,
    }
    return MemoryScan(ScanFiles(Path("derivatives"), name, "Toy"), defaults | metadata, timeseries)


def write_table(path, columns):
    """Write a dict of columns as tab-separated text, cell for cell."""
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    write_text(path, "".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


class ToyStudy:
    """Twelve subjects in two groups, each with a scan for every one of ``scan_entities``."""

    def __init__(self, directory, scan_entities=("task-rest",), n_subjects=12):
        self.bids_directory = directory / "in"
        self.output_directory = directory / "out"
        self.subject_ids = [f"sub-{number:02d}" for number in range(1, n_subjects + 1)]
        self.columns = {
            "participant_id": self.subject_ids,
            "group": ["CN", "MCI"] * (n_subjects // 2),
        }
        self.scans = {}
        for subject_id in self.subject_ids:
            for entities in scan_entities:
                self.add_scan(f"{subject_id}_{entities}")
        self.add_columns()

    def add_scan(self, name, **options):
        self.scans[name] = make_scan(name, **options)

    def add_columns(self, **columns):
        self.columns |= columns
        write_table(self.bids_directory / "participants.tsv", self.columns)

    def write_sessions(self, subject_id, directory=None, **columns):
        path = (directory or self.bids_directory) / subject_id / f"{subject_id}_sessions.tsv"
        return write_table(path, columns)

    def make_settings(self, **options):
        return make_settings(self.bids_directory, self.output_directory, **options)

    def list_scans(self):
        return [self.scans[name] for name in sorted(self.scans, key=get_natural_sort_key)]

    def assemble_cohort(self, **options):
        return select_cohort(self.make_settings(**options), TOY_ATLAS, self.list_scans())


def get_exclusion_codes(cohort_or_subjects):
    subjects = getattr(cohort_or_subjects, "all_subjects", cohort_or_subjects)
    return {s.subject_id: s.exclusion_code for s in subjects if not s.is_included}


def get_weights(subject):
    return {scan.name: weight for scan, weight in subject.scan_weights}
