import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tdamci_bids.group.cohort.subjects import ExclusionCode
from tdamci_bids.group.model_files import FINGERPRINTS_FILE_NAME
from tdamci_bids.group.prediction.overlap import OverlapCheck
from tdamci_bids.group.prediction.run import run_prediction
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.outputs.dataset import get_source_directory
from tdamci_bids.outputs.prediction_files import NOTICE, PredictionFiles
from tdamci_bids.outputs.timeseries_dataset import write_timeseries
from tdamci_bids.settings import make_settings
from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tests.support import toy_model
from tests.support.commands import read_group_table, read_tsv, run_command, run_tdamci
from tests.support.datasets import SMALL_ATLAS, write_timeseries_dataset

LINEAR_MODELS = ("covariates", "amplitude", "linear", "fusion")
GROUP_OPTIONS = ("--permutations", "19", "--repeats", "2", "--networks", "DMN")
LABEL_OPTIONS = ("--group-column", "dx", "--label-map", "HC=Control", "aMCI=MCI")
SHORT, OTHER_RATE, RESAMPLED, OUTLIER = 16, 17, 18, 19


def simulate_subjects(n_subjects, n_volumes, seed):
    """Return subjects of whom every second one has the planted effect and a lower MMSE."""
    rng = np.random.default_rng(seed)
    return [
        {
            "series": simulate_subject_timeseries(
                SMALL_ATLAS, n_volumes, rng, "DMN" if index % 2 else None
            ),
            "tr": 3.0,
            "group": ("Control", "MCI")[index % 2],
            "age": round(rng.normal(70, 5)),
            "mmse": round(rng.normal(29 - 5 * (index % 2)), 1),
        }
        for index in range(n_subjects)
    ]


TRAINING_SUBJECTS = simulate_subjects(24, 100, seed=8)


def process_subjects(directory, subjects, *options, atlas=SMALL_ATLAS):
    bids_directory = write_timeseries_dataset(directory / "in", subjects, atlas)
    run_tdamci(bids_directory, directory / "out", "participant", "--no-reports", *options)
    return directory / "out"


def run_group_level(derivatives, *options):
    run_tdamci(derivatives.with_name("in"), derivatives, "group", *GROUP_OPTIONS, *options)


def get_model_path(derivatives, name, analysis="group"):
    return next(derivatives.glob(f"group/{analysis}/models/*/{name}.npz"))


def predict(model_path, derivatives, output_directory):
    settings = make_settings(get_source_directory(derivatives), derivatives)
    return run_prediction(model_path, settings, {}, PredictionFiles(output_directory))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    derivatives = process_subjects(tmp_path_factory.mktemp("trained"), TRAINING_SUBJECTS)
    run_group_level(derivatives, "--no-reports", "--models", *LINEAR_MODELS)
    return derivatives


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Another cohort: the same ids, other labels, longer scans and other topology settings."""
    subjects = simulate_subjects(20, 110, seed=9)
    for subject in subjects:
        subject["dx"] = {"Control": "HC", "MCI": "aMCI"}[subject.pop("group")]
    subjects[0]["age"] = None
    subjects[SHORT]["series"] = subjects[SHORT]["series"][:60]
    subjects[OTHER_RATE]["tr"] = 2.0
    subjects[RESAMPLED] |= {
        "series": np.repeat(subjects[RESAMPLED]["series"], 3, axis=0),
        "tr": 1.0,
    }
    outlier = subjects[OUTLIER]["series"]
    means = outlier.mean(axis=0)
    subjects[OUTLIER]["series"] = means + (outlier - means) * np.resize([0.4, 2.5], len(means))
    directory = tmp_path_factory.mktemp("others")
    return process_subjects(directory, subjects, "--delay", "3", "--scale", "none")


@pytest.fixture(scope="module")
def labeled(trained, others, tmp_path_factory):
    """The output directory of ``fusion`` on the other cohort, with its labels."""
    directory = tmp_path_factory.mktemp("labeled")
    model_path = get_model_path(trained, "fusion")
    run_command("predict", model_path, others, "-o", directory, *LABEL_OPTIONS)
    return directory


@pytest.fixture(scope="module")
def unlabeled(trained, others, tmp_path_factory):
    """The summary of ``linear-rips`` on the other cohort, which lacks the model's column."""
    return predict(get_model_path(trained, "linear-rips"), others, tmp_path_factory.mktemp("out"))


@pytest.fixture(scope="module")
def disguised(tmp_path_factory):
    """Three training scans, with other ids and two more volumes, among three new subjects."""
    copies = [
        subject | {"series": np.vstack([subject["series"][-2:], subject["series"]])}
        for subject in TRAINING_SUBJECTS[10:13]
    ]
    subjects = [*copies, *simulate_subjects(3, 100, seed=10)]
    return process_subjects(tmp_path_factory.mktemp("disguised"), subjects)


def test_predict_finds_planted_difference_in_other_cohort(labeled):
    assert read_tsv(labeled / "classification.tsv").set_index("model")["auc"]["fusion"] > 0.8


def test_predict_scores_baselines_beside_model(labeled):
    models = read_tsv(labeled / "classification.tsv")["model"]
    assert models.tolist() == ["fusion", "covariates", "amplitude"]


def test_predict_sidecar_has_cross_validated_metrics(trained, labeled):
    expected = read_group_table(trained, "classification").set_index("model").loc["fusion"]
    metrics = json.loads((labeled / "predictions.json").read_text())["Training"]["Metrics"]
    assert metrics == pytest.approx(expected[list(metrics)].to_dict())


def test_predict_sidecar_says_not_a_diagnosis(labeled):
    assert NOTICE in json.loads((labeled / "predictions.json").read_text())["Notes"]


def test_predict_excludes_only_short_scan_and_unseen_repetition_time(unlabeled):
    codes = {i: s.exclusion_code for i, s in enumerate(unlabeled.subjects) if s.exclusion_code}
    assert codes == {
        SHORT: ExclusionCode.TOO_SHORT,
        OTHER_RATE: ExclusionCode.INCOMPATIBLE_WITH_MODEL,
    }


def test_predict_without_labels_separates_planted_groups(unlabeled):
    probabilities = [row["probability"] for row in unlabeled.subject_rows[:SHORT]]
    assert roc_auc_score(np.arange(SHORT) % 2, probabilities) > 0.8


def test_predict_without_labels_has_no_metrics(unlabeled):
    assert unlabeled.metric_rows == []


def test_predict_flags_scan_unlike_training_data(unlabeled):
    rows = unlabeled.subject_rows
    assert [i for i in [*range(SHORT), OUTLIER] if rows[i]["unlike_training"]] == [OUTLIER]


def test_predict_flags_scan_that_is_unlike_in_one_block(labeled):
    flags = read_tsv(labeled / "predictions.tsv")["unlike_training"]
    assert [i for i in [*range(SHORT), OUTLIER] if flags[i]] == [OUTLIER]


def test_predict_writes_report(labeled):
    assert "12 Control and 12 MCI" in (labeled / "report.html").read_text()


def test_predict_notes_missing_covariate(unlabeled):
    assert [row["note"] is not None for row in unlabeled.subject_rows[:2]] == [True, False]


def test_predict_model_at_chance_gives_probabilities_near_one_half(trained, others, tmp_path):
    summary = predict(get_model_path(trained, "covariates"), others, tmp_path)
    probabilities = [row["probability"] for row in summary.subject_rows[:SHORT]]
    np.testing.assert_allclose(probabilities, 0.5, atol=0.25)


def test_predict_refuses_to_replace_other_prediction(trained, others, labeled):
    run_command("predict", get_model_path(trained, "amplitude"), others, "-o", labeled, code=2)


def test_predict_rejects_label_that_model_lacks(trained, others, tmp_path):
    options = ["--group-column", "dx", "--label-map", "HC=Healthy", "-o", tmp_path]
    run_command("predict", get_model_path(trained, "amplitude"), others, *options, code=2)


def test_predict_on_training_cohort_leaves_no_subject(trained, tmp_path):
    run_command("predict", get_model_path(trained, "amplitude"), trained, "-o", tmp_path, code=18)


def test_predict_recognizes_training_scans_by_content(trained, disguised, tmp_path):
    summary = predict(get_model_path(trained, "amplitude"), disguised, tmp_path)
    codes = [subject.exclusion_code for subject in summary.subjects]
    assert codes == [ExclusionCode.TRAINING_SUBJECT] * 3 + [None] * 3


def test_predict_accepts_other_cohort_at_same_path_with_same_ids(tmp_path):
    derivatives = process_subjects(tmp_path, TRAINING_SUBJECTS[:10])
    run_group_level(derivatives, "--no-reports", "--models", "amplitude")
    models = shutil.move(get_model_path(derivatives, "amplitude").parent, tmp_path / "models")
    for directory in ("in", "out"):
        shutil.rmtree(tmp_path / directory)
    process_subjects(tmp_path, simulate_subjects(2, 100, seed=11))
    summary = predict(models / "amplitude.npz", derivatives, tmp_path / "predictions")
    assert [subject.exclusion_code for subject in summary.subjects] == [None, None]


def test_predict_without_fingerprints_reports_overlap_not_checked(trained, disguised, tmp_path):
    model_path = shutil.copy(get_model_path(trained, "amplitude"), tmp_path / "shared.npz")
    summary = predict(model_path, disguised, tmp_path / "predictions")
    assert summary.overlap_check is OverlapCheck.NOT_CHECKED


def test_model_files_do_not_depend_on_ids_or_path(trained, tmp_path):
    for path in trained.with_name("in").glob("**/*.*"):
        relative_path = str(path.relative_to(trained.with_name("in")))
        renamed_path = tmp_path / "in" / relative_path.replace("sub-", "sub-x")
        renamed_path.parent.mkdir(parents=True, exist_ok=True)
        renamed_path.write_bytes(path.read_bytes().replace(b"sub-0", b"sub-x0"))
    run_tdamci(tmp_path / "in", tmp_path / "out", "participant", "--no-reports")
    run_group_level(tmp_path / "out", "--no-reports", "--models", "fusion")
    for name in ("fusion.npz", FINGERPRINTS_FILE_NAME):
        expected, actual = (
            next(d.glob(f"group/group/models/*/{name}")) for d in (trained, tmp_path / "out")
        )
        assert actual.read_bytes() == expected.read_bytes()


def test_predict_applies_regression_model(trained, others, tmp_path):
    run_group_level(trained, "--no-reports", "--outcome", "mmse", "--models", "fusion")
    run_command("predict", get_model_path(trained, "fusion", "mmse"), others, "-o", tmp_path)
    assert read_tsv(tmp_path / "regression.tsv")["r_low"].item() > 0


def process_two_sessions(directory, n_subjects, seed):
    """Process subjects whose planted effect and lower MMSE appear in the second session."""
    subjects = simulate_subjects(n_subjects, 100, seed)
    bids_directory = write_timeseries_dataset(directory / "in", subjects)
    rng = np.random.default_rng(seed + 1)
    for index, subject in enumerate(subjects):
        shutil.rmtree(bids_directory / f"sub-{index:03d}")
        sessions = {"1": simulate_subject_timeseries(SMALL_ATLAS, 100, rng), "2": subject["series"]}
        for session, timeseries in sessions.items():
            name = f"sub-{index:03d}_ses-{session}_task-rest"
            write_timeseries(bids_directory, name, SMALL_ATLAS, timeseries, {"RepetitionTime": 3})
    run_tdamci(bids_directory, directory / "out", "participant", "--no-reports")
    return directory / "out"


def test_predict_applies_regression_model_of_change(tmp_path):
    derivatives = process_two_sessions(tmp_path / "training", 24, seed=20)
    options = ["--change", "1", "2", "--outcome", "mmse", "--models", "fusion"]
    run_group_level(derivatives, "--no-reports", "--analysis-name", "change", *options)
    new_derivatives = process_two_sessions(tmp_path / "new", 12, seed=30)
    summary = predict(get_model_path(derivatives, "fusion", "change"), new_derivatives, tmp_path)
    assert summary.metric_rows[0]["r_low"] > 0


def test_predict_applies_stored_stack(trained, others, tmp_path):
    options = ["--repeats", "1", "--cv", "holdout", "--dimensions", "1", "--analysis-name", "stack"]
    run_group_level(trained, "--no-reports", "--models", "stack", *options)
    model_path = get_model_path(trained, "stack", "stack")
    run_command("predict", model_path, others, "-o", tmp_path, *LABEL_OPTIONS)
    assert read_tsv(tmp_path / "classification.tsv")["auc"].item() > 0.8


@pytest.fixture(scope="module")
def toy_analysis(trained):
    """The directory of an analysis with a model that is registered at run time."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(MODEL_SPECS, toy_model.MODEL_SPEC.name, toy_model.MODEL_SPEC)
        run_group_level(trained, "--models", "centroid", "covariates", "--analysis-name", "toy")
    return trained / "group" / "toy"


@pytest.mark.parametrize("table", ["classification", "comparisons", "predictions"])
def test_registered_model_appears_in_table(toy_analysis, table):
    assert "centroid" in set(read_tsv(toy_analysis / f"{table}.tsv")["model"])


@pytest.mark.parametrize("text", [toy_model.MODEL_SPEC.label, toy_model.MODEL_SPEC.methods_text])
def test_registered_model_appears_in_report(toy_analysis, text):
    assert text in (toy_analysis / "report.html").read_text()


def test_predict_applies_registered_model(trained, toy_analysis, others, tmp_path, monkeypatch):
    monkeypatch.setitem(MODEL_SPECS, toy_model.MODEL_SPEC.name, toy_model.MODEL_SPEC)
    summary = predict(get_model_path(trained, "centroid", "toy"), others, tmp_path)
    assert len({row["probability"] for row in summary.subject_rows[:SHORT]}) == SHORT


def test_predict_rejects_model_that_is_not_registered(trained, toy_analysis, others, tmp_path):
    model_path = get_model_path(trained, "centroid", "toy")
    run_command("predict", model_path, others, "-o", tmp_path, code=65)


class FailsWhenUnpickled:
    def __reduce__(self):
        return pytest.fail, ("a model file ran code",)


def test_predict_rejects_pickled_model_without_running_it(others, tmp_path):
    np.savez(tmp_path / "model.npz", header=np.array([FailsWhenUnpickled()]))
    run_command("predict", tmp_path / "model.npz", others, "-o", tmp_path, code=65)


def test_predict_rejects_atlas_without_model_regions(trained, tmp_path):
    atlas = SMALL_ATLAS.subset(np.arange(20))
    subject = {"series": simulate_subject_timeseries(atlas, 100, np.random.default_rng(0))}
    derivatives = process_subjects(tmp_path, [subject], atlas=atlas)
    model_path = get_model_path(trained, "fusion")
    run_command("predict", model_path, derivatives, "-o", tmp_path / "predictions", code=65)
