from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.bids.session_times import (
    compare_session_labels,
    compute_elapsed_days,
    parse_date,
)
from tdamci_bids.bids.sessions import SubjectSessions, Timeline, estimate_session_times
from tdamci_bids.errors import InvalidDataError


def make_timeline(**dates_by_subject):
    """Build a timeline from the date text of each subject's sessions."""
    sessions = {}
    for subject_id, dates in dates_by_subject.items():
        parsed = {label: parse_date(text) for label, text in dates.items() if parse_date(text)}
        sessions[subject_id] = SubjectSessions(elapsed_days=compute_elapsed_days(parsed))
    return Timeline(sessions, dates_by_subject)


def list_sessions(timeline, subject_id, labels="ab"):
    return list(timeline.iterate_sessions(subject_id, labels, remedy="pass --session-label"))


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2040, 1, 1)),
    st.sampled_from(
        [
            ("day_first", "%d/%m/%Y %H:%M"),
            ("day_first", "%d.%m.%y %H:%M:%S"),
            ("day_first", "%d-%b-%Y %H:%M"),
            ("day_first", "%Y/%m/%d %H:%M"),
            ("month_first", "%m/%d/%Y %I:%M %p"),
            ("month_first", "%B %d, %Y %H:%M"),
            ("month_first", "%Y-%m-%dT%H:%M:%SZ"),
        ]
    ),
)
def test_parse_date_inverts_strftime(date, notation):
    reading, date_format = notation
    assert abs(parse_date(date.strftime(date_format))[reading] - date) < timedelta(minutes=1)


def test_parse_date_reads_a_spreadsheet_serial_number():
    assert parse_date("44241")["day_first"] == datetime(2021, 2, 14)


@pytest.mark.parametrize(
    "pair",
    [
        "test retest",
        "scan rescan",
        "preop postop",
        "pre post",
        "predbs postdbs",
        "6mo 2yr",
        "2wk 1month",
        "m024 m108",
        "bl m06",
        "sc bl",
        "baseline followup",
        "2 10",
        "v1 v2a",
        "wave2 wave10",
        "d0129 d1250",
        "month6 year1",
        "fu6m fu12m",
        "first second",
        "1st 2nd",
        "bl00 fu12",
    ],
)
def test_compare_session_labels_known_order(pair):
    first, second = pair.split()
    assert (compare_session_labels(first, second), compare_session_labels(second, first)) == (-1, 1)


@pytest.mark.parametrize("pair", ["a b", "on off", "3t 7t", "drug placebo", "a1 b2", "12mo 1yr"])
def test_compare_session_labels_unknown_order(pair):
    assert compare_session_labels(*pair.split()) == 0


def test_timeline_dates_override_labels():
    timeline = make_timeline(s={"1": "2021-03-01", "2": "2020-03-01"})
    assert list_sessions(timeline, "s", "12") == ["2", "1"]


@pytest.mark.parametrize(("other_date", "expected"), [("25/11/2020", "ba"), ("11/25/2020", "ab")])
def test_timeline_another_subject_settles_the_date_format(other_date, expected):
    timeline = make_timeline(s={"a": "01/02/2020", "b": "02/01/2020"}, t={"a": other_date})
    assert list_sessions(timeline, "s") == list(expected)


def test_timeline_ambiguous_dates_are_refused():
    timeline = make_timeline(s={"a": "01/02/2020", "b": "02/01/2020"})
    with pytest.raises(InvalidDataError, match="--session-label"):
        list_sessions(timeline, "s")


def test_timeline_missing_date_takes_the_order_of_the_cohort():
    dated = {"a": "2021-01-01", "b": "2020-01-01"}
    timeline = make_timeline(s={"a": "2021-01-01", "b": "n/a"}, t=dated, u=dated)
    assert list_sessions(timeline, "s") == ["b", "a"]


def test_timeline_missing_date_in_a_counterbalanced_cohort_is_refused():
    timeline = make_timeline(
        s={"a": "2021-01-01", "b": "n/a"},
        t={"a": "2021-01-01", "b": "2020-01-01"},
        u={"a": "2020-01-01", "b": "2021-01-01"},
    )
    with pytest.raises(InvalidDataError):
        list_sessions(timeline, "s")


def test_timeline_yields_a_baseline_before_sessions_of_unknown_order():
    sessions = make_timeline(s={}).iterate_sessions("s", ["a", "b", "baseline"], remedy="")
    assert next(sessions) == "baseline"


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        ({"m000": "2020-01-01", "m024": "2021-07-02"}, 1.5),
        ({"m000": "n/a", "m024": "n/a"}, 2),
        ({"1": "n/a", "2": "n/a"}, float("nan")),
    ],
)
def test_compute_interval_years_prefers_dates_to_labels(dates, expected):
    interval = make_timeline(s=dates).compute_interval_years("s", *dates)
    assert interval == pytest.approx(expected, abs=0.01, nan_ok=True)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["2", "10", "1"], [2, 10, 1]), (["1yr", "bl"], [365.25, 0]), (["on", "off"], [1, 0])],
)
def test_estimate_session_times_without_tables(tmp_path, labels, expected):
    times = estimate_session_times(tmp_path, "sub-01", labels)
    assert [times[label] for label in labels] == expected
