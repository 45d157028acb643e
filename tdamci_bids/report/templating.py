"""Format values and render templates. In HTML, every value is escaped."""

import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from tdamci_bids import __version__

MISSING_VALUE = "\N{EN DASH}"
MIN_PRINTED_P_VALUE = 1e-4


def format_number(value: float | None, digits: int = 2) -> str:
    """Format ``value`` with ``digits`` decimals; a dash for None or NaN."""
    return MISSING_VALUE if value is None or math.isnan(value) else f"{value:z.{digits}f}"


def format_p_value(value: float) -> str:
    """Format a p value with enough digits that none below 0.05 reads as 0.05."""
    if value < MIN_PRINTED_P_VALUE:
        return f"<{MIN_PRINTED_P_VALUE}"
    needs_more_digits = value < 0.001 or 0.049 < value < 0.05
    return format_number(value, 4 if needs_more_digits else 3)


def format_list(items: Iterable[object], max_items: int = 8, conjunction: str = "and") -> str:
    """Join ``items`` as ``a, b and c``; beyond ``max_items``, end with how many more there are."""
    names = [str(item) for item in items]
    if len(names) > max_items:
        names = [*names[: max_items - 1], f"{len(names) - max_items + 1} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment of the package's templates."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": format_number,
        "format_p_value": format_p_value,
        "format_list": format_list,
        "g": "{:g}".format,
    }
    return environment


def render_template(template_name: str, **values: Any) -> str:
    """Render the template ``template_name`` with ``values`` and the software ``version``."""
    return _get_environment().get_template(template_name).render(version=__version__, **values)
