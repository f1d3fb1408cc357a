"""The two-step training of Section 5.4, on the loss of Eq. 19."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from koopline_edge.arrays import Floats
from koopline_trainer.sdk.inputs import Scaler
from koopline_trainer.sdk.koopman import Gaussian, Koopman, Widths
from koopline_trainer.sdk.settings import Design

Phase = Literal["autoencoders", "heads", "tuning"]

# Step 1 is the first two phases, and step 2 the last.
_SHARES: dict[Phase, float] = {"autoencoders": 0.05, "heads": 0.05, "tuning": 0.9}
_WARM_UP = 0.1
_LONGEST_GRADIENT = 1.0
# How far apart the two parts of a pair typically are, as a share of the history.
_PAIR_DISTANCE = 0.02


def fit_koopman(
    design: Design,
    inputs: Sequence[Floats],
    scalers: Sequence[Scaler],
    targets: Sequence[Floats],
    seed: int,
    advance: Callable[[], None],
) -> Koopman:
    """Fits to standardised inputs and targets by stage, in time order. A missing target is NaN."""
    # The products are too small to gain from threads, and with one a seed gives the same model on any machine size.
    torch.set_num_threads(1)
    trainer = _Trainer(design, inputs, scalers, targets, seed)
    for phase, share in _SHARES.items():
        for _ in trainer.run(phase, round(share * design.steps)):
            advance()
    return trainer.network.requires_grad_(False)


class _Trainer:
    def __init__(
        self,
        design: Design,
        inputs: Sequence[Floats],
        scalers: Sequence[Scaler],
        targets: Sequence[Floats],
        seed: int,
    ) -> None:
        self.design = design
        self.random = torch.Generator().manual_seed(seed)
        # The decoders reconstruct the part's own values.
        present = [torch.as_tensor(scaler.sees("own")) for scaler in scalers]
        widths = [
            Widths(len(own), int(own.sum()), quality.shape[1])
            for own, quality in zip(present, targets, strict=True)
        ]
        self.network = Koopman(design, widths, self.random)
        self.inputs = [torch.as_tensor(own, dtype=torch.float32) for own in inputs]
        self.signals = [own[:, mask] for own, mask in zip(self.inputs, present, strict=True)]
        readings = torch.cat([torch.as_tensor(own, dtype=torch.float32) for own in targets], dim=1)
        self.is_read, self.readings = readings.isfinite().float(), readings.nan_to_num()
        # Every index counts alike, so a part with a reading of a seldom read index is drawn more often.
        chance = (self.is_read / self.is_read.sum(dim=0).clamp(min=1)).sum(dim=1).double().cumsum(dim=0)
        self.lots = torch.searchsorted(
            chance, torch.linspace(0, chance[-1], 8 * len(chance) + 2)[1:-1].double()
        )
        self.importance = 1 / self.is_read[self.lots].mean(dim=0).clamp(min=0.01) / readings.shape[1]
        members = [recipe for recipe in design.recipes for _ in range(design.copies)]
        settings = torch.tensor([[m.input_noise, m.sparsity, m.drift] for m in members])
        self.input_noise, self.sparsity, self.drift = settings.T[:, :, None, None]
        self.visible = [
            torch.stack([torch.as_tensor(scaler.sees(member.views)) for member in members])[:, :, None]
            for scaler in scalers
        ]
        self._prune(0.0)

    def run(self, phase: Phase, steps: int) -> Iterator[None]:
        named = dict(self.network.named_parameters())
        parameters = list(named.values())
        weights = [named.pop(name) for name in list(named) if name.endswith("weight")]
        groups: list[dict[str, Any]] = [
            {"params": weights},
            {"params": list(named.values()), "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=self.design.weight_decay, fused=True
        )
        peak = self.design.tuning_rate if phase == "tuning" else self.design.pretraining_rate
        for step in range(steps):
            rate = peak * min(1, (step + 1) / (_WARM_UP * steps), (1 - step / steps) / self.design.cooling)
            for group in optimiser.param_groups:
                group["lr"] = rate
            loss = self._loss(phase, self._draw_rows())
            # A line with no signals at all has nothing to reconstruct.
            if loss.requires_grad:
                optimiser.zero_grad()
                torch.autograd.backward(loss)
                torch.nn.utils.clip_grad_norm_(parameters, _LONGEST_GRADIENT, foreach=True)
                optimiser.step()
            self._prune(rate if phase == "tuning" else 0.0)
            yield

    def _draw_rows(self) -> Tensor:
        """Each member's batch. Where drift is forgiven, the second half are neighbours in time of the first."""
        count, half = len(self.lots), self.design.batch // 2
        first, second = torch.randint(count, (2, self.network.members, half), generator=self.random)
        offsets = torch.randn(first.shape, generator=self.random) * _PAIR_DISTANCE * count
        near = (first + offsets.round().long()).abs()
        near = count - 1 - (count - 1 - near).abs()
        return self.lots[torch.cat([first, torch.where(self.drift[:, 0] > 0, near, second)], dim=1)]

    def _noise(self, like: Tensor) -> Tensor:
        """Members share one draw, as they see different rows."""
        return torch.randn(like.shape[1:], generator=self.random)

    def _sample(self, latent: Gaussian) -> Tensor:
        if not self.design.stochastic:
            return latent.mean
        return latent.mean + self._noise(latent.mean) * latent.log_deviation.exp()

    def _loss(self, phase: Phase, rows: Tensor) -> Tensor:
        """Eq. 19, with each term a mean over its variables. In pre-training, stages and modules learn apart."""
        design, loss, latent, estimates = self.design, torch.zeros(()), None, []
        for stage, inputs, signals in zip(self.network.stages, self.inputs, self.signals, strict=True):
            batch = _take(inputs, rows)
            if self.input_noise.any():
                batch.addcmul_(self.input_noise, self._noise(batch))
            hidden, own = stage.encode(batch)
            if phase != "heads" and signals.shape[1]:
                penalty = mse_loss(stage.decode(self._sample(own)), _take(signals, rows))
                if design.stochastic:
                    penalty = penalty + design.divergence_weight * own.divergence()
                loss = loss + design.reconstruction_weight * penalty
            if phase == "heads":
                hidden, own, latent = hidden.detach(), own.detach(), latent and latent.detach()
            if phase != "autoencoders":
                latent = stage.propagate(hidden, own, latent)
                estimates.append(stage.predict(self._sample(latent)))
        return loss + self._prediction_loss(torch.cat(estimates, dim=-1), rows) if estimates else loss

    def _prediction_loss(self, estimates: Tensor, rows: Tensor) -> Tensor:
        """Eq. 13 over the readings that exist."""
        is_read = _take(self.is_read, rows)
        errors = (estimates - _take(self.readings, rows)) * is_read
        if self.drift.any():
            half = self.design.batch // 2
            errors = errors - self.drift / 2 * (errors + errors.roll(half, 1)) * (
                is_read * is_read.roll(half, 1)
            )
        losses = huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=self.design.huber)
        return 2 * losses.mean(dim=(0, 1)) @ self.importance

    @torch.no_grad()
    def _prune(self, rate: float) -> None:
        """The group lasso's proximal step, which also zeroes the weights of inputs that a member may not see.

        Adam moves each weight by at most `rate`, so an input survives if its gradient keeps one direction for
        more than the recipe's `sparsity` of the time.
        """
        threshold = rate * self.design.hidden**0.5 * self.sparsity
        for stage, visible in zip(self.network.stages, self.visible, strict=True):
            lengths = stage.encoder.weight.norm(dim=2, keepdim=True).clamp(min=1e-12)
            stage.encoder.weight.mul_((1 - threshold / lengths).clamp(min=0) * visible)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])
