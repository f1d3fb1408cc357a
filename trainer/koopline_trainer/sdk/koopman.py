"""The network. Tensors are `[members, rows, width]`, so that a whole ensemble trains in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, silu

from koopline_trainer.sdk.settings import Design

# Latents start out nearly certain. With a deviation of 1 the early training would see little but noise.
_FIRST_LOG_DEVIATION = -2.0


class Widths(NamedTuple):
    inputs: int
    reconstructed: int
    quality: int


class Gaussian(NamedTuple):
    mean: Tensor
    log_deviation: Tensor

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.log_deviation.detach())

    def divergence(self) -> Tensor:
        """The Kullback-Leibler divergence from a standard normal (Eq. 18), per latent variable."""
        return (0.5 * (self.mean.square() + (2 * self.log_deviation).exp() - 1) - self.log_deviation).mean()


class Layer(nn.Module):
    """A separate linear layer for each member."""

    def __init__(
        self, members: int, inputs: int, outputs: int, gain: float, random: torch.Generator, bias: float = 0.0
    ) -> None:
        super().__init__()
        weight = torch.randn(members, inputs, outputs, generator=random)
        self.weight = nn.Parameter(weight * gain / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(torch.full((members, 1, outputs), bias))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values, self.weight)


class Stage(nn.Module):
    """One stage's autoencoder, the Koopman transition into it, and its prediction head."""

    def __init__(self, design: Design, widths: Widths, random: torch.Generator) -> None:
        super().__init__()
        members, latent, hidden = len(design.recipes) * design.copies, design.latent, design.hidden
        self.design = design
        self.encoder = Layer(members, widths.inputs, hidden, 0.5, random)
        self.to_mean = Layer(members, hidden, latent, 0.5, random)
        self.to_log_deviation = Layer(members, hidden, latent, 0.1, random, _FIRST_LOG_DEVIATION)
        self.decoder_hidden = Layer(members, latent, hidden, 1.0, random)
        self.decoder_output = Layer(members, hidden, widths.reconstructed, 0.3, random)
        # The auxiliary networks of Section 5.2 share the encoder's hidden layer.
        self.mean_eigenvalues = Layer(members, hidden, latent, 0.5, random, 1.0)
        self.deviation_eigenvalues = Layer(members, hidden, latent, 0.1, random)
        self.dense_transition = nn.Parameter(torch.eye(latent).repeat(members, 1, 1))
        self.head_hidden = Layer(members, latent, hidden, 1.0, random)
        self.head_output = Layer(members, hidden, widths.quality, 0.3, random)

    def encode(self, inputs: Tensor) -> tuple[Tensor, Gaussian]:
        """The encoder's hidden layer, and the stage's own latent state (Eq. 6 and 15).

        No deviation exceeds the prior's. Unbounded, one odd part can overflow the loss and wreck a member.
        """
        hidden = silu(self.encoder(inputs))
        return hidden, Gaussian(self.to_mean(hidden), logsigmoid(self.to_log_deviation(hidden)))

    def decode(self, latent: Tensor) -> Tensor:
        """Eq. 7."""
        signals: Tensor = self.decoder_output(silu(self.decoder_hidden(latent)))
        return signals

    def propagate(self, hidden: Tensor, own: Gaussian, upstream: Gaussian | None) -> Gaussian:
        """Eq. 10, 16 and 17. The deviation's eigenvalues lie between 0 and 1, which keeps that bound."""
        if upstream is None:
            return own
        if self.design.dense_transition:
            return Gaussian(own.mean + upstream.mean @ self.dense_transition, own.log_deviation)
        return Gaussian(
            own.mean + self.mean_eigenvalues(hidden) * upstream.mean,
            own.log_deviation + self.deviation_eigenvalues(hidden).sigmoid() * upstream.log_deviation,
        )

    def predict(self, latent: Tensor) -> Tensor:
        """Eq. 11."""
        quality: Tensor = self.head_output(silu(self.head_hidden(latent)))
        return quality


class Koopman(nn.Module):
    def __init__(self, design: Design, widths: Sequence[Widths], random: torch.Generator) -> None:
        super().__init__()
        self.members = len(design.recipes) * design.copies
        self.stages = [Stage(design, own, random) for own in widths]
        self.registered = nn.ModuleList(self.stages)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Each member's estimates of all quality indices from `[rows, inputs]` by stage: Algorithm 1 with ε = 0."""
        latent, estimates = None, []
        for stage, own in zip(self.stages, inputs, strict=True):
            latent = stage.propagate(*stage.encode(own.expand(self.members, -1, -1)), latent)
            estimates.append(stage.predict(latent.mean))
        return torch.cat(estimates, dim=-1)
