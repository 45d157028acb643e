"""Predictive models and their cross-validation. The estimators are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tdamci_bids.learn.cnn.estimator import WassersteinCNN
    from tdamci_bids.learn.stack import StackedEnsemble

__all__ = ["StackedEnsemble", "WassersteinCNN"]

_ESTIMATOR_MODULES = {"StackedEnsemble": "stack", "WassersteinCNN": "cnn.estimator"}


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATOR_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ESTIMATOR_MODULES[name]}"), name)
