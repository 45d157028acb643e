"""What the features hold: their reliability, and their agreement with surrogates."""

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from benchmarks.bench import measure_tdamci
from tdamci_bids.derivatives import load_cohort
from tdamci_bids.features.variants import randomize_phases
from tdamci_bids.transformers import DelayEmbedding, RipsDiagrams, ScanScaler, WassersteinMatrix

ABIDE_SITE = "NYU"  # the largest
N_ABIDE_SUBJECTS = 60
ABIDE_NETWORK = "DMN"
RETEST_NETWORK = "Default"
N_SURROGATE_SCANS = 20


def process_abide_site(bench):
    """Run the participant level on a sample of one ABIDE site; return its two directories."""
    bids_directory = bench.get_dataset("abide")
    participants = pd.read_csv(bids_directory / "participants.tsv", sep="\t")
    subject_ids = participants.loc[participants["site"] == ABIDE_SITE, "participant_id"]
    subject_ids = subject_ids.sample(N_ABIDE_SUBJECTS, random_state=0)
    directories = bids_directory, bench.work / "abide-site"
    measure_tdamci(*directories, "participant", "--no-reports", "--participant-label", *subject_ids)
    return directories


def summarize_reliability(directories, kind, *options):
    """Run the group level with ``options``; yield its reliability rows of ``kind``."""
    options += ("--analysis-name", "reliability", "--overwrite", "--models", "none")
    measure_tdamci(*directories, "group", "--permutations", 99, "--no-reports", *options)
    table = load_cohort(directories[1], "reliability").tables["reliability"]
    for row in table[table["kind"] == kind].itertuples():
        measured = f"ICC {row.icc:.2f}, motion {row.motion_correlation:.2f}, n = {row.n}"
        yield f"{kind}: {row.measure} {row.filtration} {row.dimension}", measured


def measure_split_half(bench):
    directories = process_abide_site(bench)
    yield from summarize_reliability(directories, "split_half", "--networks", ABIDE_NETWORK)


def measure_retest(bench):
    directories = bench.get_dataset("retest"), bench.work / "retest"
    measure_tdamci(*directories, "participant", "--no-reports")
    options = ("--change", "1", "2", "--networks", RETEST_NETWORK)
    yield from summarize_reliability(directories, "retest", *options)


def compute_median_correlation(first, second):
    """Return the median Pearson correlation of the rows of ``first`` with those of ``second``."""
    return np.median([np.corrcoef(pair)[0, 1] for pair in zip(first, second, strict=True)])


def measure_surrogates(bench):
    """Correlate each scan's DMN matrices with a surrogate's, and those of two surrogates."""
    cohort = load_cohort(process_abide_site(bench)[1])
    scans = [series for series in cohort.series if np.isfinite(series).all()][:N_SURROGATE_SCANS]
    rng = np.random.default_rng(0)
    surrogate_sets = [[randomize_phases(scan, rng) for scan in scans] for _ in range(2)]
    for dimension in (0, 1):
        pipeline = make_pipeline(
            ScanScaler(regions=cohort.atlas.members[ABIDE_NETWORK]),
            DelayEmbedding(),
            RipsDiagrams(dimension),
            WassersteinMatrix(flatten=True),
        )
        original, first, second = map(pipeline.fit_transform, [scans, *surrogate_sets])
        measured = (
            f"r = {compute_median_correlation(original, first):.2f} with the scan, "
            f"{compute_median_correlation(first, second):.2f} with another surrogate"
        )
        yield f"a surrogate's H{dimension} matrix, {len(scans)} scans", measured


MEASURES = (measure_split_half, measure_retest, measure_surrogates)
