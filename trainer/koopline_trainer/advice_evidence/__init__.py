"""Learns from a history what live advice may rely on."""

from koopline_trainer.advice_evidence.fitting import fit_advice

__all__ = ["fit_advice"]
