import tomllib

import pytest

from tdamci_bids.cli.parser import parse_arguments
from tdamci_bids.errors import MissingInputError, UsageError
from tdamci_bids.settings import SECTIONS, format_toml, read_config


def parse_settings(*options):
    return parse_arguments(["in", "out", "participant", *map(str, options)])[1]


@pytest.fixture
def write_config(tmp_path):
    def write_text(text):
        path = tmp_path / "config.toml"
        path.write_text(text)
        return path

    return write_text


def test_parse_arguments_prefers_flag_to_config_file(write_config):
    config = write_config("[topology]\ndelay = 3")
    assert parse_settings("--config-file", config, "--delay", 2).topology.delay == 2


def test_parse_arguments_prefers_config_file_to_preset(write_config):
    settings = parse_settings("--config-file", write_config('preset = "paper"\nscale = "region"'))
    assert (settings.preprocessing.engine, settings.topology.scale) == ("fsl", "region")


def test_parse_arguments_accepts_bids_app_aliases():
    settings = parse_settings("--participant_label", "sub-01", "02", "--n_cpus", 3)
    assert (settings.selection.participant_label, settings.execution.nprocs) == (("01", "02"), 3)


def test_preset_overrides_lists_changed_flags():
    settings = parse_settings("--preset", "paper", "--scale", "region", "--delay", 2)
    assert settings.preset_overrides == ["--scale"]


def test_paper_preset_disables_later_additions():
    settings = parse_settings("--preset", "paper")
    assert settings.preprocessing.units == "scanner"
    assert "fieldmaps" in settings.preprocessing.ignore
    assert settings.inference.deconfound == "none"


def test_format_toml_round_trips(write_config):
    options = ["--wasserstein-order", "inf", "--contrast", "A", "B+C", "--ignore", "t1w"]
    expected = parse_settings(*options, "--exclude", "x y.txt")
    actual = parse_settings("--config-file", write_config(format_toml(expected, *SECTIONS)))
    assert [getattr(actual, name) for name in SECTIONS] == [
        getattr(expected, name) for name in SECTIONS
    ]


@pytest.mark.parametrize("action", ["anat_only", "overwrite", "reports_only"])
def test_format_toml_omits_action(action):
    settings = parse_settings("--" + action.replace("_", "-"))
    document = tomllib.loads(format_toml(settings, *SECTIONS))
    assert not [name for name in SECTIONS if action in document[name]]


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("action", ["anat_only", "overwrite", "reports_only"])
def test_read_config_ignores_action_in_stored_file(write_config, format_version, action):
    config = write_config(f"format_version = {format_version}\n{action} = true")
    assert action not in read_config(config)


def test_read_config_keeps_action_in_user_file(write_config):
    assert read_config(write_config("overwrite = true")) == {"overwrite": True}


def test_read_config_does_not_migrate_user_file(write_config):
    assert read_config(write_config("smoothing = 4")) == {"smoothing": 4}


def test_read_config_migrates_only_stored_sections(write_config):
    assert read_config(write_config("format_version = 1\ntask_id = 'a'")) == {"task_id": "a"}


@pytest.mark.parametrize("text", ["format_version = 3", "unknown = 1", "delay = "])
def test_read_config_rejects_invalid_file(write_config, text):
    with pytest.raises(UsageError, match=r"config\.toml"):
        read_config(write_config(text))


def test_read_config_rejects_missing_file(tmp_path):
    with pytest.raises(MissingInputError):
        read_config(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("stored", "name", "expected"),
    [
        ("ignore = ['t1w']", "ignore", ["t1w", "fieldmaps"]),
        ("smoothing = 5.0", "ignore", ["fieldmaps"]),
        ("smoothing = 5.0", "units", "scanner"),
        ("cv = 'person'", "deconfound", "none"),
        ("rips_engine = 'gudhi'", "rips_engine", "auto"),
    ],
)
def test_read_config_keeps_meaning_of_format_1(write_config, stored, name, expected):
    assert read_config(write_config(f"format_version = 1\n{stored}"))[name] == expected
