"""The files that ``tdamci-predict`` writes."""

from dataclasses import dataclass
from pathlib import Path

from tdamci_bids.errors import UsageError
from tdamci_bids.io.files import remove_partial_files
from tdamci_bids.io.manifest import Manifest

NOTICE = "For research only: these predictions are not a diagnosis."


@dataclass(frozen=True)
class PredictionFiles:
    """The output ``directory`` of one model on one set of derivatives."""

    directory: Path

    @property
    def manifest(self) -> Manifest:
        """The sidecar, which describes the model and lists the tables."""
        return Manifest(self.directory / "predictions.json")

    @property
    def predictions(self) -> Path:
        """The table with a row for each subject."""
        return self.directory / "predictions.tsv"

    @property
    def classification(self) -> Path:
        """The metrics of a classifier and of each baseline."""
        return self.directory / "classification.tsv"

    @property
    def regression(self) -> Path:
        """The metrics of a regression model and of each baseline."""
        return self.directory / "regression.tsv"

    @property
    def report(self) -> Path:
        """The HTML page."""
        return self.directory / "report.html"

    def _list_outputs(self) -> list[Path]:
        """Return every file that a prediction can write, besides the sidecar."""
        return [self.predictions, self.classification, self.regression, self.report]

    def remove_outputs(self, input_hash: str) -> None:
        """Remove an earlier prediction, leaving a sidecar that lets an interrupted run repeat."""
        self.manifest.write(input_hash, [], {})
        remove_partial_files(self.directory)
        for path in self._list_outputs():
            path.unlink(missing_ok=True)

    def check_writable(self, input_hash: str, *, overwrite: bool) -> None:
        """Raise `UsageError` unless the directory is unused or holds this same prediction.

        With ``overwrite``, another prediction may be replaced, but never an unrelated file.
        """
        if not self.manifest.path.exists():
            for path in self._list_outputs():
                if path.exists():
                    raise UsageError(
                        f"{path}: exists, and is not from tdamci-predict; choose another "
                        "directory with -o"
                    )
        elif not overwrite and self.manifest.read()["MadeFrom"] != input_hash:
            raise UsageError(
                f"{self.directory}: holds another prediction; choose another directory with -o, "
                "or pass --overwrite"
            )
