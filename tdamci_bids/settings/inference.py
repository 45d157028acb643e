"""Options of the permutation tests and models."""

from dataclasses import dataclass
from typing import Literal

from tdamci_bids.learn.registry import list_model_choices
from tdamci_bids.settings.option import Affects, declare_option


@dataclass(frozen=True)
class Inference:
    """Permutation tests and models."""

    # The first three options, and those of `ModelSpec.options`, select results without changing
    # those that do not name them.
    models: tuple[str, ...] = declare_option(
        (),
        "the models to cross-validate; none for statistics alone (default: all)",
        list_choices=list_model_choices,
        affects=Affects.NOTHING,
    )
    networks: tuple[str, ...] = declare_option(
        (), "the networks to analyze (default: all)", metavar="NAME", affects=Affects.NOTHING
    )
    dimensions: tuple[Literal[0, 1, 2], ...] = declare_option(
        (), "the homology dimensions to analyze (default: all)", affects=Affects.NOTHING
    )
    permutations: int = declare_option(
        9999,
        "the number of permutations of each test",
        minimum=19,
        maximum=10**6,
        metavar="N",
        affects=Affects.STATISTICS,
    )
    folds: int = declare_option(
        5,
        "the number of outer cross-validation folds",
        minimum=2,
        metavar="K",
        affects=Affects.MODELS,
    )
    repeats: int | None = declare_option(
        None,
        "repeats of the cross-validation (default: 1 for cnn and stack, 5 otherwise)",
        minimum=1,
        maximum=100,
        metavar="N",
        affects=Affects.MODELS,
    )
    cv: Literal["person", "site", "holdout"] = declare_option(
        "person",
        "stratified k-fold by subject, grouped k-fold by site, or the paper's single 80/20 split",
        affects=Affects.MODELS,
    )
    deconfound: Literal["regression", "none"] = declare_option(
        "regression",
        "regress the covariates and strata out of the models' features, inside the folds",
        affects=Affects.MODELS,
        from_format_1=lambda _: "none",
    )
    harmonize: Literal["none", "combat"] = declare_option(
        "none",
        "remove each site's shift and scale from the models' features, inside the folds",
        affects=Affects.MODELS,
    )
    cnn_trials: int = declare_option(
        20, "Optuna trials in each fold", minimum=1, metavar="N", affects=Affects.NOTHING
    )
    cnn_search: Literal["staged", "pruned", "full"] = declare_option(
        "staged",
        "staged trains one baseline in full and screens the other trials with frozen convolutions; "
        "pruned stops unpromising trials; full trains every trial to its end",
        affects=Affects.NOTHING,
    )
    random_seed: int = declare_option(
        0,
        "the seed of folds, permutations and models",
        minimum=0,
        maximum=2**31 - 1,
        metavar="SEED",
        affects=Affects.STATISTICS | Affects.MODELS,
    )
