"""The registry of models. Importing it loads no numerical library."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import list_filtrations

# Values of the columns that identify a model configuration in a table.
ALL = "all"
SELECTED = "selected"
NO_FILTRATION = "n/a"

# Entries of `ModelSpec.feature_sets` that are not keys of the feature set registry.
EVERY_FILTRATION = "*"
COVARIATES = "covariates"

# The baseline against which topology is said to add to prediction.
REFERENCE_BASELINE = "conventional"


@dataclass(frozen=True)
class ModelSpec:
    """One value of ``--models``.

    Attributes
    ----------
    name
        The key in `MODEL_SPECS`, and the value in the ``model`` column.
    label
        The name in reports.
    feature_sets
        Either filtrations (or `EVERY_FILTRATION`), in which case the model is fitted to each
        network and dimension; or other feature sets (or `COVARIATES`), one block each.
    methods_text
        A sentence for the methods paragraph; ``{name}`` is replaced by that option's value.
    estimator
        ``"module:function"`` with the signature of `tdamci_bids.learn.estimators.fit_stack`, for
        a classifier on one block. By default a linear model is fitted to each block, and the
        models are joined by non-negative weights; only that default supports regression.
    cost
        ``"module:function"`` with the signature of
        `tdamci_bids.learn.estimators.estimate_stack_cost`, for an ``estimator`` that is slow.
    options
        The options of `tdamci_bids.settings.Inference` that only this model's results depend
        on. They are passed to ``estimator`` and are part of its cache keys.
    is_baseline
        Whether the model uses no topology, and the other models are compared with it.
    is_expensive
        Whether one fit takes seconds. Such a model is cross-validated once by default, a fold
        at a time, and is not fitted to the concatenation of a filtration's vectors.
    primary_ranks
        Pairs of a filtration (or `NO_FILTRATION`) and a rank. The primary model of an analysis
        is the one with the lowest rank among those that ran, never the one that scored best.
    """

    name: str
    label: str
    feature_sets: tuple[str, ...]
    methods_text: str
    estimator: str | None = None
    cost: str | None = None
    options: tuple[str, ...] = ()
    is_baseline: bool = False
    is_expensive: bool = False
    primary_ranks: tuple[tuple[str, int], ...] = ()

    @property
    def filtrations(self) -> list[str]:
        """The filtrations whose vectors the model reads; empty for a model of blocks."""
        return [
            filtration.name
            for filtration in list_filtrations()
            if filtration.name in self.feature_sets or EVERY_FILTRATION in self.feature_sets
        ]

    @property
    def supports_regression(self) -> bool:
        """Whether the model can predict a continuous outcome."""
        return self.estimator is None


# In ascending order of cost, which is the order of computation.
MODEL_SPECS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            name="covariates",
            label="covariates",
            feature_sets=(COVARIATES,),
            methods_text="A linear model of the covariates and strata served as a baseline.",
            is_baseline=True,
        ),
        ModelSpec(
            name="amplitude",
            label="amplitude",
            feature_sets=("amplitude",),
            methods_text="A linear model of each ROI's log amplitude served as a baseline.",
            is_baseline=True,
        ),
        ModelSpec(
            name="linear",
            label="linear",
            feature_sets=(EVERY_FILTRATION,),
            methods_text=(
                "L2-penalized linear models were fitted to the features of each filtration."
            ),
            primary_ranks=(("rips", 2), ("graph", 4)),
        ),
        ModelSpec(
            name="connectivity",
            label="connectivity",
            feature_sets=("correlation",),
            methods_text="A linear model of tangent-space connectivity served as a baseline.",
            is_baseline=True,
        ),
        ModelSpec(
            name="conventional",
            label="conventional",
            feature_sets=("correlation", "pearson", "amplitude", "autocorrelation"),
            methods_text=(
                "The reference baseline without topology joined linear models of tangent-space "
                "and Pearson connectivity, amplitude and autocorrelation with non-negative weights."
            ),
            is_baseline=True,
        ),
        ModelSpec(
            name="fusion",
            label="fusion",
            feature_sets=("correlation", "summaries", "loops", "gaps"),
            methods_text=(
                "A fusion model joined linear models of regional topological summaries and of "
                "tangent-space connectivity with non-negative weights."
            ),
            primary_ranks=((NO_FILTRATION, 5),),
        ),
        ModelSpec(
            name="stack",
            label="stack",
            feature_sets=("graph",),
            methods_text=(
                "A stack of the best five of ten learners classified the ten longest graph "
                "lifespans."
            ),
            estimator="tdamci_bids.learn.estimators:fit_stack",
            cost="tdamci_bids.learn.estimators:estimate_stack_cost",
            is_expensive=True,
            primary_ranks=(("graph", 3),),
        ),
        ModelSpec(
            name="cnn",
            label="CNN",
            feature_sets=("rips",),
            methods_text=(
                "A convolutional network classified the Wasserstein matrices; in each fold it "
                "was tuned by a {cnn_search} search of {cnn_trials} Optuna trials."
            ),
            estimator="tdamci_bids.learn.estimators:fit_cnn",
            cost="tdamci_bids.learn.estimators:estimate_cnn_cost",
            options=("cnn_trials", "cnn_search"),
            is_expensive=True,
            primary_ranks=(("rips", 1),),
        ),
    )
}


class ModelConfig(NamedTuple):
    """A model with its input: one row of ``classification.tsv`` or ``regression.tsv``.

    Attributes
    ----------
    model
        A key of `MODEL_SPECS`.
    feature_keys
        The vectors that a model of a filtration reads.
    networks
        The networks whose ROIs a model of blocks reads.
    scope
        `ALL` if the input is used together, `SELECTED` if one feature key is chosen in each
        training set, and None for a single feature key.
    """

    model: str
    feature_keys: tuple[FeatureKey, ...]
    networks: tuple[str, ...] = ()
    scope: str | None = None

    @property
    def spec(self) -> ModelSpec:
        """The registry's entry for the model."""
        return MODEL_SPECS[self.model]

    @property
    def filtration(self) -> str:
        """The filtration of the feature keys, or `NO_FILTRATION`."""
        return self.feature_keys[0].filtration if self.feature_keys else NO_FILTRATION

    @property
    def labels(self) -> dict[str, str]:
        """The values of the columns that identify the configuration in a table."""
        return {
            "model": self.model,
            "filtration": self.filtration,
            "network": self.scope or self.feature_keys[0].network,
            "dimension": self.scope or str(self.feature_keys[0].dimension),
        }

    @property
    def name(self) -> str:
        """The model's name, followed by the filtration if the model has several."""
        has_several_filtrations = len(self.spec.filtrations) > 1
        return f"{self.model}-{self.filtration}" if has_several_filtrations else self.model

    @property
    def is_stored(self) -> bool:
        """Whether the configuration is refitted on all subjects and written to a model file."""
        is_selection = self.spec.is_expensive and bool(self.feature_keys)
        return self.scope == (SELECTED if is_selection else ALL)

    def get_candidates(self) -> list[ModelConfig]:
        """Return the configurations that are fitted: a selection's candidates, or this one."""
        if self.scope != SELECTED:
            return [self]
        return [ModelConfig(self.model, (feature_key,)) for feature_key in self.feature_keys]


def list_model_choices() -> tuple[str, ...]:
    """Return the values that ``--models`` accepts."""
    return (*MODEL_SPECS, "none")


def list_baselines() -> list[str]:
    """Return the names of the baseline models."""
    return [spec.name for spec in MODEL_SPECS.values() if spec.is_baseline]


def list_model_configs(model: str, feature_keys: Collection[FeatureKey]) -> list[ModelConfig]:
    """Return every configuration of ``model`` for the requested ``feature_keys``."""
    spec = MODEL_SPECS[model]
    if not spec.filtrations:
        networks = tuple(sorted({feature_key.network for feature_key in feature_keys}))
        return [ModelConfig(model, (), networks, ALL)]
    scopes = (SELECTED,) if spec.is_expensive else (ALL, SELECTED)
    configs = []
    for filtration in spec.filtrations:
        keys = tuple(sorted(key for key in feature_keys if key.filtration == filtration))
        if keys:
            configs += [ModelConfig(model, (key,)) for key in keys]
            configs += [ModelConfig(model, keys, scope=scope) for scope in scopes]
    return configs


def list_primary_labels() -> list[tuple[str, str, str]]:
    """Return (model, filtration, network) of the possible primary models, the preferred first."""
    ranked_labels = sorted(
        (rank, spec.name, filtration, ALL if filtration == NO_FILTRATION else SELECTED)
        for spec in MODEL_SPECS.values()
        for filtration, rank in spec.primary_ranks
    )
    return [(model, filtration, network) for _, model, filtration, network in ranked_labels]
