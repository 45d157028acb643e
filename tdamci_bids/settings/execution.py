"""Options of execution, which affect no result."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.errors import UsageError
from tdamci_bids.settings.option import Affects, declare_option


@dataclass(frozen=True)
class Execution:
    """Execution. None of these options affects a result."""

    nprocs: int | None = declare_option(
        None,
        "number of cores (default: all that are available to this job)",
        aliases=("--n_cpus",),
        minimum=1,
        metavar="N",
        affects=Affects.NOTHING,
    )
    omp_nthreads: int = declare_option(
        1, "number of threads per worker", minimum=1, metavar="N", affects=Affects.NOTHING
    )
    mem_mb: int | None = declare_option(
        None,
        "memory budget (default: all that is available to this job)",
        aliases=("--mem_mb",),
        minimum=1,
        metavar="MB",
        affects=Affects.NOTHING,
    )
    work_dir: Path | None = declare_option(
        None,
        "directory of intermediate files (default: OUTPUT_DIR/.work)",
        aliases=("-w",),
        metavar="DIR",
        affects=Affects.NOTHING,
    )
    use_plugin: Path | None = declare_option(
        None,
        "YAML file that names a nipype plugin and its arguments",
        metavar="FILE",
        affects=Affects.NOTHING,
    )
    no_reports: bool = declare_option(
        False, "do not write the HTML reports", affects=Affects.NOTHING
    )
    reports_only: bool = declare_option(
        False,
        "only rewrite the HTML reports, from the existing outputs",
        affects=Affects.NOTHING,
        is_action=True,
    )
    verbose: bool = declare_option(
        False,
        "show nipype's log and tracebacks",
        aliases=("-v",),
        affects=Affects.NOTHING,
    )

    def __post_init__(self) -> None:
        if self.no_reports and self.reports_only:
            raise UsageError("--no-reports and --reports-only are mutually exclusive")
