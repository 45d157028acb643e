"""Training of one network with early stopping."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tdamci_bids.learn.cnn.devices import has_bfloat16
from tdamci_bids.learn.cnn.network import Network

INFERENCE_BATCH_SIZE = 64


@dataclass(frozen=True)
class Hyperparameters:
    """One point of the search space. The field names are the keys of ``best_params_``."""

    learning_rate: float
    batch_size: int
    optimizer: str
    validation_share: float


@dataclass(frozen=True)
class TrainingOptions:
    """Settings that all trials of a search have in common.

    ``use_fast_kernels`` selects a fused optimizer, channels-last convolutions, and bfloat16 where
    the device supports it; on one CPU thread without bfloat16, Winograd's convolution.
    """

    max_epochs: int
    patience: int
    use_fast_kernels: bool


@dataclass(frozen=True)
class DataSplit:
    """Inputs and labels of the training and validation sets, and the two class weights."""

    training_inputs: torch.Tensor
    training_labels: torch.Tensor
    validation_inputs: torch.Tensor
    validation_labels: torch.Tensor
    class_weights: torch.Tensor


@dataclass
class LossHistory:
    """The mean training loss and the validation loss of each epoch so far."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def best_loss(self) -> float:
        """The lowest validation loss; infinite if none is finite."""
        return min(filter(math.isfinite, self.validation), default=math.inf)

    @property
    def n_epochs_since_best(self) -> int:
        """The number of epochs after the one with the lowest validation loss."""
        return len(self.validation) - 1 - self.validation.index(self.best_loss)


type StoppingRule = Callable[[LossHistory], bool]


@dataclass(frozen=True)
class TrainingResult:
    """The weights and validation logits of the epoch with the lowest validation loss."""

    weights: dict[str, torch.Tensor]
    validation_logits: torch.Tensor | None  # None if the first epoch diverged
    validation_loss: float
    n_epochs: int


def build_network(n_regions: int, device: torch.device, options: TrainingOptions) -> Network:
    """Return a newly initialized network on ``device``, with the kernels that ``options`` allow."""
    is_single_core = device.type == "cpu" and torch.get_num_threads() == 1
    use_winograd = options.use_fast_kernels and is_single_core and not has_bfloat16(device)
    network = Network(n_regions, use_winograd=use_winograd).to(device)
    if options.use_fast_kernels:
        network.to(memory_format=torch.channels_last)
    return network


def compute_logits(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """Return the output of ``network`` for ``inputs``, without dropout or gradients."""
    network.eval()
    with torch.no_grad():
        return torch.cat([network(batch) for batch in inputs.split(INFERENCE_BATCH_SIZE)])


def train_network(
    network: nn.Module,
    split: DataSplit,
    hyperparameters: Hyperparameters,
    options: TrainingOptions,
    stopping_rules: Sequence[StoppingRule] = (),
) -> TrainingResult:
    """Train ``network`` in place until its validation loss stops improving.

    Parameters
    ----------
    network
        A `Network` or `FrozenNetwork`; it is moved to the device of ``split``.
    split
        The training and validation sets.
    hyperparameters
        The optimizer, its learning rate and the batch size.
    options
        The epoch limits and the choice of kernels.
    stopping_rules
        Additional rules, called after each epoch; training stops when one returns True.
    """
    device = split.training_inputs.device
    network.to(device)
    optimizer = _build_optimizer(network, hyperparameters, is_fused=options.use_fast_kernels)
    use_bfloat16 = options.use_fast_kernels and has_bfloat16(device)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16)
    summed_loss = torch.zeros((), device=device)

    def run_step(indices: torch.Tensor) -> None:
        labels = split.training_labels[indices]
        with autocast:
            logits = network(split.training_inputs[indices])
        losses = cross_entropy(logits.float(), labels, reduction="none")
        loss = (losses * split.class_weights[labels]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        summed_loss.add_(loss.detach(), alpha=len(indices))

    n_samples = len(split.training_labels)
    history = LossHistory()
    best_weights = _copy_weights(network)
    best_logits = None
    for _ in range(options.max_epochs):
        network.train()
        summed_loss.zero_()
        for indices in torch.randperm(n_samples).to(device).split(hyperparameters.batch_size):
            run_step(indices)
        with autocast:
            logits = compute_logits(network, split.validation_inputs).float()
        loss = cross_entropy(logits, split.validation_labels, split.class_weights).item()
        if loss < history.best_loss:
            best_weights = _copy_weights(network)
            best_logits = logits
        history.training.append(summed_loss.item() / n_samples)
        history.validation.append(loss)
        if not math.isfinite(loss) or history.n_epochs_since_best >= options.patience:
            break
        if any(should_stop(history) for should_stop in stopping_rules):
            break
    return TrainingResult(best_weights, best_logits, history.best_loss, len(history.validation))


def _build_optimizer(
    network: nn.Module, hyperparameters: Hyperparameters, *, is_fused: bool
) -> torch.optim.Optimizer:
    """Build the optimizer that ``hyperparameters`` names, for the parameters of ``network``."""
    optimizer_class = torch.optim.Adam if hyperparameters.optimizer == "adam" else torch.optim.SGD
    learning_rate = hyperparameters.learning_rate
    return optimizer_class(network.parameters(), learning_rate, fused=is_fused or None)


def _copy_weights(network: nn.Module) -> dict[str, torch.Tensor]:
    """Return a copy of the state dictionary of ``network``."""
    return {name: value.clone() for name, value in network.state_dict().items()}
