"""Recognize the columns that hold site, age, sex and head motion, whatever they are called."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnRole:
    """A variable that is used by default. Patterns match names without their punctuation.

    Attributes
    ----------
    flag
        The option that replaces the default.
    patterns
        Names that hold the variable, in order of precedence.
    possible_pattern
        Matches within names that may hold it, about which the user is asked.
    """

    flag: str
    patterns: tuple[str, ...]
    possible_pattern: str


_OWNER = "(pt|subject|subj|participant|patient|demo|dem|demog)?"
_SCAN = "(scan|scanning|mri|fmri|mr|imaging|visit|session|exam|acq|acquisition|timeofscan|current)"
_YEARS = "((in)?(years?|yrs?|y))?"
_CODE = "(id|name|code|number|num|no|nr|label|key)?"
_MEAN = "(mean|avg|average)"
_FD = "(fd|framewisedisplacement|displacement)"

ROLES = {
    "site": ColumnRole(
        "--strata",
        (
            f"({_SCAN}|study|clinical|recruitment|recruiting|research|data|test|testing)?"
            f"(site|center|centre|centro|zentrum|standort){_CODE}",
            "(hospital|clinic|institution|institute)(name|code)?|redcapdataaccessgroup",
            f"(mri?)?scanner{_CODE}",
        ),
        r"\b(sites?|cent(er|re)s?|scanner|location|facility)\b|^site",
    ),
    "age": ColumnRole(
        "--covariates",
        (
            f"{_OWNER}{_SCAN}?(age|alter|edad){_YEARS}((at)?{_SCAN})?{_YEARS}",
            f"(age(at)?(bl|baseline|entry|screening)|(bl|baseline)age){_YEARS}",
        ),
        r"\bage\b",
    ),
    "sex": ColumnRole(
        "--covariates",
        (
            f"{_OWNER}(biological|birth)?(sex|sexe|sexo|geschlecht)(atbirth)?(mf|fm|code)?",
            f"{_OWNER}gender(mf|fm|code)?|(is)?(fe)?male",
        ),
        r"\b(sex|gender)\b|(sex|gender)$",
    ),
    "mean_fd": ColumnRole(
        "--covariates",
        (
            f"(func|rest|bold|fmri)?({_MEAN}{_FD}|{_FD}{_MEAN}?)(power|jenkinson)?((in)?mm)?",
            f"{_MEAN}(head)?motion((in)?mm)?|mfd",
        ),
        r"\b(fd|framewise)\b|^(head ?)?motion( mm)?$",
    ),
}

# Names with one of these words describe something else, such as age_at_onset.
_OTHER_MEANING = re.compile(
    r"\b(onset|diagnosis|dx|death|group|band|range|bin|category|cat|education|school|retirement|"
    r"menopause|brain|predicted|gap|matched|adjusted|corrected|mother|father|mass|perc|max)\b"
)


def get_role(column: str) -> str | None:
    """Return the key in `ROLES` of the variable that ``column`` holds, if any."""
    return next((role for role in ROLES if find_role_columns(role, [column])), None)


def find_role_columns(role: str, columns: Iterable[str]) -> list[str]:
    """Return the best candidates for ``role`` among ``columns``; several are equally good."""
    names = {column: re.sub(r"[\W_]", "", column) for column in columns}
    if role in names:
        return [role]
    for pattern in ROLES[role].patterns:
        if matches := [column for column, name in names.items() if re.fullmatch(pattern, name)]:
            return matches
    return []


def find_possible_columns(role: str, columns: Iterable[str]) -> list[str]:
    """Return the ``columns`` whose name suggests ``role`` without establishing it."""
    words = {column: re.sub(r"[\W\d_]+", " ", column).strip() for column in columns}
    return [
        column
        for column, text in words.items()
        if re.search(ROLES[role].possible_pattern, text) and not _OTHER_MEANING.search(text)
    ]
