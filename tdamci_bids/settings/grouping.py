"""Options that define the cohort and the question."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.errors import UsageError
from tdamci_bids.settings.option import Affects, declare_option

DEFAULT_GROUP_COLUMN = "group"


def _remove_session_prefix(label: str) -> str:
    return label.removeprefix("ses-")


@dataclass(frozen=True)
class Grouping:
    """Subjects, outcome and covariates."""

    participants_file: Path | None = declare_option(
        None,
        "the participants table (default: the input's participants.tsv)",
        metavar="FILE",
        affects=Affects.COHORT,
    )
    group_column: str = declare_option(
        DEFAULT_GROUP_COLUMN,
        "the column that holds the group labels",
        metavar="COLUMN",
        affects=Affects.COHORT,
    )
    contrast: tuple[tuple[str, str], ...] = declare_option(
        (),
        "groups to compare; repeatable; A+B pools two (default: every pair)",
        affects=Affects.COHORT,
    )
    outcome: str | None = declare_option(
        None,
        "a numeric column to test and predict, in place of groups",
        metavar="COLUMN",
        affects=Affects.COHORT,
    )
    trend: tuple[str, ...] = declare_option(
        (),
        "three or more groups in order, to test for a trend; A+B pools two",
        metavar="GROUP",
        min_values=3,
        affects=Affects.COHORT,
    )
    change: tuple[str, ...] = declare_option(
        (),
        "analyze each subject's second session minus the first",
        metavar="SESSION",
        min_values=2,
        max_values=2,
        normalize=_remove_session_prefix,
        affects=Affects.COHORT,
    )
    label_session: str | None = declare_option(
        None,
        "take the label or outcome from this session, or from the 'last' one after the scan",
        metavar="SESSION",
        normalize=_remove_session_prefix,
        affects=Affects.COHORT,
    )
    combine_runs: int = declare_option(
        1,
        "average the features of this many runs of each subject's session",
        minimum=1,
        metavar="N",
        affects=Affects.COHORT,
    )
    where: tuple[str, ...] = declare_option(
        (),
        "keep the subjects who meet a condition, with =, !=, <, <=, > or >=",
        metavar="COLUMN=VALUE",
        affects=Affects.COHORT,
    )
    exclude: Path | None = declare_option(
        None,
        "a list of subjects, sessions or scans to exclude",
        metavar="FILE",
        affects=Affects.COHORT,
    )
    max_mean_fd: float = declare_option(
        0.5,
        "exclude scans with a higher mean framewise displacement",
        minimum=0,
        metavar="MM",
        affects=Affects.COHORT,
    )
    n_volumes: int | None = declare_option(
        None,
        "the common scan length (default: what nine in ten of every group reach)",
        minimum=10,
        metavar="N",
        affects=Affects.COHORT,
    )
    covariates: tuple[str, ...] = declare_option(
        (),
        "columns to adjust for, or none (default: age, sex and mean_fd)",
        metavar="COLUMN",
        affects=Affects.COHORT,
    )
    strata: tuple[str, ...] = declare_option(
        (),
        "columns or sidecar fields within which subjects are compared, or none; the repetition "
        "time always counts (default: site and current_study)",
        metavar="COLUMN",
        affects=Affects.COHORT,
    )
    describe: tuple[str, ...] = declare_option(
        (),
        "further columns, such as clinical scores, to show in the report",
        metavar="COLUMN",
        affects=Affects.NOTHING,
    )
    analysis_name: str | None = declare_option(
        None,
        "the directory under group/ (default: the outcome, else the group column)",
        metavar="NAME",
        affects=Affects.NOTHING,
    )
    overwrite: bool = declare_option(
        False,
        "replace a finished analysis that had other settings",
        affects=Affects.NOTHING,
        is_action=True,
    )

    def __post_init__(self) -> None:
        questions = {"--contrast": self.contrast, "--outcome": self.outcome, "--trend": self.trend}
        flags = [flag for flag, value in questions.items() if value]
        if len(flags) > 1:
            raise UsageError(
                f"{' and '.join(flags)} cannot be combined; run each with its own --analysis-name"
            )

    @property
    def label_column(self) -> str:
        """The column that holds the outcome or the groups."""
        return self.outcome or self.group_column

    @property
    def effective_analysis_name(self) -> str:
        """``analysis_name``, or by default `label_column`."""
        return self.analysis_name or self.label_column

    @property
    def requires_label(self) -> bool:
        """Whether `label_column` must exist; a mean change can be tested without it."""
        names_label = self.contrast or self.outcome or self.trend or self.label_session
        return bool(names_label or self.group_column != DEFAULT_GROUP_COLUMN or not self.change)

    @property
    def class_labels(self) -> list[str]:
        """The group labels that ``contrast`` and ``trend`` name, pooled and one by one."""
        arguments = [*self.trend, *(argument for pair in self.contrast for argument in pair)]
        return [label.strip() for text in arguments for label in (text, *text.split("+"))]
