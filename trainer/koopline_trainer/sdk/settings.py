"""What is fitted: the default model and the paper's three."""

from dataclasses import dataclass, replace
from typing import Literal

Variant = Literal["default", "sdk", "e-aek", "s-aek"]
Validation = Literal["forward", "shuffled"]
Views = Literal["own", "all", "slow"]


@dataclass(frozen=True)
class Recipe:
    """How one member of the ensemble is regularised. Validation decides how far each recipe is trusted."""

    # What the member sees: the part's own values, every view, or only the longer averages.
    views: Views = "own"
    # The standard deviation of noise added to standardised inputs, which makes the response smooth and flat.
    input_noise: float = 0.0
    # The strength of a group lasso on each input's weights, which switches off inputs that do not help.
    sparsity: float = 0.0
    # The share of an error that is forgiven when a nearby part has it too, and so is more likely drift than signal.
    drift: float = 0.0


@dataclass(frozen=True)
class Design:
    recipes: tuple[Recipe, ...]
    # Members of each recipe.
    copies: int
    latent: int
    hidden: int
    batch: int
    steps: int
    pretraining_rate: float
    tuning_rate: float
    # The last share of each phase, over which the learning rate falls to zero.
    cooling: float
    # θ and ω of Eq. 19.
    reconstruction_weight: float
    divergence_weight: float
    weight_decay: float = 0.0
    # Errors beyond this many standard deviations count linearly.
    huber: float = 1e6
    stochastic: bool = True
    dense_transition: bool = False
    # Whether the networks are blended with linear paths and a recent level, or stand alone as in the paper.
    blended: bool = False


_FORWARD = Design(
    recipes=(
        Recipe("own", sparsity=0.1, drift=0.7),
        Recipe("all", sparsity=0.11, drift=0.7),
        Recipe("own", input_noise=0.7, sparsity=0.05),
    ),
    copies=2,
    latent=16,
    hidden=48,
    batch=128,
    steps=900,
    pretraining_rate=1e-2,
    tuning_rate=1e-2,
    cooling=0.9,
    reconstruction_weight=0.03,
    divergence_weight=1e-2,
    weight_decay=0.1,
    huber=2.0,
    blended=True,
)

# Between parts that have been read there is no drift to discount, and detail pays. There is only one fit, so it
# can be larger and longer.
_SHUFFLED = replace(
    _FORWARD,
    recipes=(Recipe("all", sparsity=0.05), Recipe("slow"), Recipe("slow", input_noise=0.1)),
    latent=24,
    hidden=72,
    steps=4500,
    weight_decay=0.03,
    huber=3.0,
)


def _paper(*, stochastic: bool, dense_transition: bool) -> Design:
    """The settings of Section 6.2. The paper gives no hidden width or length of training."""
    return Design(
        recipes=(Recipe(),),
        copies=1,
        latent=60,
        hidden=128,
        batch=64,
        steps=10_000,
        pretraining_rate=1e-3,
        tuning_rate=3e-4,
        cooling=0.2,
        reconstruction_weight=0.1,
        divergence_weight=5e-5,
        stochastic=stochastic,
        dense_transition=dense_transition,
    )


def design_of(variant: Variant, validation: Validation) -> Design:
    if variant == "default":
        return _FORWARD if validation == "forward" else _SHUFFLED
    return _paper(stochastic=variant == "sdk", dense_transition=variant == "s-aek")
