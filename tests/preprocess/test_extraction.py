"""ROI extraction, quality metrics and aCompCor, against nipype's implementations."""

import json

import nibabel
import numpy as np
import pytest
from nipype.algorithms import confounds as nipype_confounds

from tdamci_bids.inputs.fmriprep import read_confounds
from tdamci_bids.preprocess.compcor import drop_surplus_components, rename_fmriprep_components
from tdamci_bids.preprocess.confounds import read_confound_strategy
from tdamci_bids.preprocess.extraction import extract_regions
from tdamci_bids.preprocess.image import Image
from tdamci_bids.settings import Preprocessing
from tests.support.datasets import correlate_columns
from tests.support.volumes import (
    AFFINE,
    ATLAS,
    BRAIN,
    CENTERS,
    POINTS,
    build_run,
    simulate_motion,
    simulate_volumes,
)

TISSUES = {
    "white_matter": BRAIN & (POINTS[..., 2] > 18),
    "csf": BRAIN & (POINTS[..., 2] < -21),
}


@pytest.fixture(scope="module")
def data():
    return simulate_volumes()


def extract_signals(run, settings=None, **options):
    options = {"regressor_names": (), "repetition_time": 2.0} | options
    return extract_regions(run, ATLAS, settings or Preprocessing(), **options)


def write_nifti(path, values):
    nibabel.Nifti1Image(values.astype(np.float32), AFFINE).to_filename(path)
    return str(path)


def test_extract_regions_dvars_agrees_with_nipype(data, tmp_path, monkeypatch):
    # Only standardized DVARS, which is not compared, uses this function and its dependency nitime.
    monkeypatch.setattr(nipype_confounds, "_AR_est_YW", lambda *_: np.zeros(1))
    bold_path = write_nifti(tmp_path / "bold.nii", np.moveaxis(3 * data, 0, -1))
    _, expected, _ = nipype_confounds.compute_dvars(
        bold_path, write_nifti(tmp_path / "mask.nii", BRAIN)
    )
    actual = extract_signals(build_run(3 * data)).confounds["dvars"]
    np.testing.assert_allclose(actual, [np.nan, *expected], rtol=2e-3)


def test_extract_regions_tsnr_agrees_with_nipype(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bold_path = write_nifti(tmp_path / "bold.nii", np.moveaxis(data, 0, -1))
    tsnr_path = nipype_confounds.TSNR(in_file=bold_path).run().outputs.tsnr_file
    expected = np.median(nibabel.load(tsnr_path).get_fdata()[BRAIN])
    assert extract_signals(build_run(data)).temporal_snr == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("prefix", "tissue"), [("w", "white_matter"), ("c", "csf")])
def test_extract_regions_acompcor_agrees_with_nipype(data, prefix, tissue):
    mask_image = nibabel.Nifti1Image(TISSUES[tissue].astype(np.uint8), AFFINE)
    expected, *_ = nipype_confounds.compute_noise_components(
        np.moveaxis(data, 0, -1).astype(float), [mask_image], 5, filter_type="polynomial", degree=0
    )
    signals = extract_signals(
        build_run(data, tissues=TISSUES),
        Preprocessing(high_pass=0),
        regressor_names=read_confound_strategy("acompcor").columns,
    )
    actual = np.column_stack([signals.confounds[f"{prefix}_comp_cor_0{k}"] for k in range(5)])
    np.testing.assert_allclose(np.abs(correlate_columns(actual, expected)), 1, atol=1e-5)


def test_extract_regions_acompcor_removes_an_artifact_that_the_tissue_mean_misses(data):
    artifact = 50 * np.random.default_rng(3).normal(size=len(data))
    polarity = np.sign(POINTS[..., 0])  # opposite in the hemispheres, so that it averages out
    run = build_run(data + artifact[:, None, None, None] * polarity, tissues=TISSUES)
    residual_std = {
        name: extract_signals(run, regressor_names=read_confound_strategy(name).columns)
        .timeseries[:, 0]
        .std()
        for name in ("paper", "acompcor")
    }
    assert residual_std["acompcor"] < 0.1 * residual_std["paper"]


@pytest.mark.parametrize(
    "metric", ["timeseries", "temporal_snr", "dvars", "framewise_displacement"]
)
def test_extract_regions_does_not_depend_on_a_corrupt_volume(data, metric):
    corrupt_data = data.copy()
    corrupt_data[17] = 1e5
    corrupt_motion = simulate_motion()
    corrupt_motion["trans_x"][17] = 80
    regressor_names = read_confound_strategy("acompcor").columns
    results = []
    for run in (
        build_run(data, tissues=TISSUES),
        build_run(corrupt_data, tissues=TISSUES, confounds=corrupt_motion),
    ):
        signals = extract_signals(run, regressor_names=regressor_names, corrupt_indices=[17])
        results.append((vars(signals) | signals.confounds)[metric])
    np.testing.assert_allclose(*results, atol=1e-9)


def test_extract_regions_relative_intensity_shows_dropout_but_not_a_bias_field(data):
    bias_field = np.exp(POINTS[..., 1] / 20)  # elevenfold between the third and the fourth ROI
    dropout = np.where(np.linalg.norm(POINTS - CENTERS[0], axis=-1) < 12, 0.2, 1)
    baseline = extract_signals(build_run(data * bias_field * dropout)).baseline
    np.testing.assert_allclose(baseline.relative_intensities, [0.2, 1, 1, 1], rtol=0.2)


def test_extract_regions_gray_matter_fraction_is_the_mean_of_the_map(data):
    gray_matter = Image(0.5 + POINTS[..., 0] / 90, AFFINE)
    signals = extract_signals(build_run(data), gray_matter=gray_matter)
    np.testing.assert_allclose(signals.gray_matter_fractions, [0.3, 0.7, 0.5, 0.5], atol=1e-6)


def test_extract_regions_gray_matter_fraction_is_unknown_without_a_segmentation(data):
    assert np.isnan(extract_signals(build_run(data)).gray_matter_fractions).all()


def test_rename_fmriprep_components_orders_each_mask_by_number():
    masks = {"a_comp_cor_00": "combined", "a_comp_cor_100": "WM", "a_comp_cor_99": "WM"}
    actual = rename_fmriprep_components(
        {name: name for name in masks}, {name: {"Mask": mask} for name, mask in masks.items()}
    )
    assert actual == {
        "a_comp_cor_00": "a_comp_cor_00",
        "w_comp_cor_00": "a_comp_cor_99",
        "w_comp_cor_01": "a_comp_cor_100",
    }


def test_rename_fmriprep_components_reads_real_files_of_version_1(get_real_dataset):
    path = get_real_dataset("fmriprep-confounds") / "test_desc-confounds_regressors.tsv"
    confounds, _ = read_confounds(path)
    renamed = rename_fmriprep_components(
        confounds, json.loads(path.with_suffix(".json").read_text())
    )
    assert renamed["c_comp_cor_00"] is confounds["a_comp_cor_57"]


def test_drop_surplus_components_keeps_a_tissue_without_any_as_an_error():
    names = ("csf", "w_comp_cor_00", "w_comp_cor_01", "c_comp_cor_00")
    assert drop_surplus_components(names, {"w_comp_cor_00"}) == (
        "csf",
        "w_comp_cor_00",
        "c_comp_cor_00",
    )
