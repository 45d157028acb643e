"""Run benchmark suites, and print each measurement beside its target as a Markdown table.

A suite is a module whose ``MEASURES`` are generators. Each takes a `Bench` and yields rows of
(quantity, measurement) or (quantity, measurement, target).
"""

import argparse
from importlib import import_module
from pathlib import Path

from tdamci_bids.resources import limit_threads

# The suites of speed and memory, which take about three hours together.
DEFAULT_SUITES = (
    *("topology", "preprocessing", "fsl", "commands"),
    *("stack", "cnn", "group", "scaling", "features"),
)


def list_suites():
    paths = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [path.stem for path in paths if "\nMEASURES = " in path.read_text()]


def build_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        default=DEFAULT_SUITES,
        metavar="SUITE[.FUNCTION]",
        help=f"all, or any of {' '.join(list_suites())} (default: {' '.join(DEFAULT_SUITES)})",
    )
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="directory of the real datasets"
    )
    parser.add_argument(
        "--work", type=Path, default=Path("build/benchmarks"), help="directory of the outputs"
    )
    return parser


def print_row(suite, quantity, measurement, target="none"):
    print(f"| {suite} | {quantity} | {measurement} | {target} |", flush=True)


def main():
    parser = build_parser()
    arguments = parser.parse_args()
    limit_threads(1)
    from benchmarks.bench import Bench, MissingDataError

    bench = Bench(arguments.data.resolve(), arguments.work.resolve())
    print("| suite | quantity | measured | target |\n|---|---|---|---|")
    for selector in list_suites() if "all" in arguments.suites else arguments.suites:
        suite, _, function_name = selector.partition(".")
        functions = import_module(f"benchmarks.{suite}").MEASURES if suite in list_suites() else ()
        functions = [function for function in functions if function_name in ("", function.__name__)]
        if not functions:
            parser.error(f"no benchmark is named {selector!r}")
        for function in functions:
            try:
                for row in function(bench):
                    print_row(suite, *row)
            except MissingDataError as error:
                print_row(suite, function.__name__, f"skipped: {error}", "")


if __name__ == "__main__":
    main()
