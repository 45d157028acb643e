import argparse
from dataclasses import dataclass
from typing import Literal

import pytest

from tdamci_bids.cli.parser import add_options
from tdamci_bids.errors import UsageError
from tdamci_bids.settings import Affects, build_section, get_plain_values
from tdamci_bids.settings.option import declare_option, list_options

REGISTRY = {"first": None}


@dataclass(frozen=True)
class Section:
    model: str = declare_option("first", "", list_choices=REGISTRY.keys, affects=Affects.MODELS)
    order: Literal[1, 2] = declare_option(1, "", affects=Affects.TOPOLOGY | Affects.MODELS)
    width: float = declare_option(1.0, "", minimum=0, maximum=2, metavar="W")
    pair: tuple[str, ...] = declare_option(
        (), "", min_values=2, max_values=2, metavar=("A", "B"), affects=Affects.NOTHING
    )
    levels: tuple[str, ...] = declare_option(
        (), "", min_values=3, metavar="L", affects=Affects.COHORT
    )


def parse_section(*arguments):
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
    add_options(parser, list_options(Section))
    return build_section(Section, vars(parser.parse_args(arguments)))


def test_convert_accepts_choice_registered_later(monkeypatch):
    monkeypatch.setitem(REGISTRY, "second", None)
    assert parse_section("--model", "second").model == "second"


def test_convert_keeps_order_of_values():
    assert parse_section("--levels", "c", "a", "b").levels == ("c", "a", "b")


def test_convert_casts_literal_to_its_type():
    assert parse_section("--order", "2").order == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["--model", "second"],
        ["--order", "3"],
        ["--order", "1.5"],
        ["--width", "-1"],
        ["--width", "2.5"],
        ["--width", "nan"],
        ["--pair", "a", "a"],
        ["--pair", "a", "b", "--pair", "c", "d"],
        ["--levels", "a", "b"],
        ["--levels", "a", "b", "a"],
    ],
    ids=" ".join,
)
def test_convert_rejects_invalid_value(arguments):
    with pytest.raises(UsageError, match=arguments[0]):
        parse_section(*arguments)


@pytest.mark.parametrize(
    ("affecting", "expected"),
    [
        (None, {"model", "order", "width", "pair", "levels"}),
        (Affects.MODELS, {"model", "order", "width"}),
        (Affects.TOPOLOGY | Affects.COHORT, {"order", "width", "levels"}),
        (Affects.ANATOMY, {"width"}),
    ],
)
def test_get_plain_values_filters_by_affected_results(affecting, expected):
    assert get_plain_values(Section(), affecting=affecting).keys() == expected
