"""The model's settings and recipes. This module does not import torch."""

from dataclasses import dataclass
from string import Formatter
from typing import Literal

from al_loop.exceptions import ConfigurationError

ENTITY_PLACEHOLDERS = ("head", "tail", "typed_head", "typed_tail")
"""The placeholders of `prompt` besides "mask". Each is the property NAME_text of a `Pair`."""
LABEL_PROPAGATION_FRACTION = 0.4
"""The initial fraction of a round, in which labels are propagated without noise correction."""
_POSITIVE_SETTINGS = (
    "max_length",
    "feature_width",
    "starts",
    "folds",
    "epochs",
    "round_epochs",
    "batch_size",
)


@dataclass(frozen=True)
class ModelConfig:
    """Encoding, clustering and training settings. The defaults are the paper's table 4.

    docs/method.md describes each setting.
    """

    encoder: str = "google-bert/bert-base-uncased"
    depth: float = 2 / 3
    pool_last_layer: bool = True
    prompt: str = ""
    max_length: int = 160
    int8: bool = False
    tune: bool = True
    known_per_relation: int = 0

    projector: Literal["autoencoder", "whitening"] = "autoencoder"
    feature_width: int = 768
    clustering: Literal["restarts", "merging"] = "restarts"
    fuzziness: float = 1.3  # m
    starts: int = 30  # d
    folds: int = 1

    epochs: int = 100
    pretrain_epochs: int = 10
    context_epochs: int = 1
    round_epochs: int = 2
    settled: float = 0
    batch_size: int = 100
    learning_rate: float = 1e-4  # beta
    weight_decay: float = 1e-5  # lambda
    classifier_rate: float = 1e-4
    classifier_decay: float = 1e-5
    anneal: bool = False

    discovery_weight: float = 0.01  # mu_d
    transfer_weight: float = 0.01  # rho
    reconstruction_weight: float = 0.001  # gamma
    known_weight: float = 1
    label_weight: float = 0.5
    robust: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            minimum = int(name in _POSITIVE_SETTINGS)
            if isinstance(value, int | float) and not value >= minimum:
                raise ConfigurationError(f"`{name}` must be at least {minimum}, got {value}.")
        if not 0 < self.depth <= 1:
            raise ConfigurationError(f"`depth` must be above 0 and at most 1, got {self.depth}.")
        if self.fuzziness <= 1:
            raise ConfigurationError(f"`fuzziness` must be above 1, got {self.fuzziness}.")
        for _, placeholder, *modifiers in Formatter().parse(self.prompt):
            if placeholder not in (None, "mask", *ENTITY_PLACEHOLDERS) or any(modifiers):
                raise ConfigurationError(
                    "`prompt` accepts only the placeholders {head}, {tail}, {mask}, {typed_head} "
                    f"and {{typed_tail}}, got {self.prompt!r}."
                )


def get_ignored_settings(config: ModelConfig) -> set[str]:
    """Return the names of the settings that have no effect under `config`."""
    ignored: set[str] = set()
    if config.clustering != "restarts":
        ignored.add("starts")
    if config.projector == "whitening":
        ignored.add("reconstruction_weight")
        if not config.tune:  # Only the classification heads are trained.
            ignored |= {"learning_rate", "weight_decay"}
    else:
        ignored.add("feature_width")
    if config.tune:
        ignored.add("pool_last_layer")
    if config.epochs < 3:  # `build_schedule` then has only main epochs.
        ignored |= {"pretrain_epochs", "context_epochs"}
    # Convergence is tested between two epochs that both begin after label propagation.
    if (config.round_epochs - 2) / config.round_epochs < LABEL_PROPAGATION_FRACTION:
        ignored.add("settled")
    return ignored


RECIPES = {
    "paper": ModelConfig(),
    "default": ModelConfig(
        encoder="answerdotai/ModernBERT-base",
        depth=1,
        pool_last_layer=False,
        prompt="{head} {mask} {tail}.",
        int8=True,
        tune=False,
        known_per_relation=16,
        projector="whitening",
        feature_width=1152,
        clustering="merging",
        fuzziness=1.15,
        folds=5,
        epochs=6,
        pretrain_epochs=0,
        context_epochs=0,
        round_epochs=10,
        settled=0.003,
        batch_size=768,
        classifier_rate=0.01,
        classifier_decay=0.06,
        anneal=True,
        discovery_weight=1,
        transfer_weight=0,
        label_weight=2,
        known_weight=0.3,
        robust=True,
    ),
}
