"""Reads what plants export and turns it into the events that the daemon would have had."""

from koopline_trainer.history.reader import History, read_history

__all__ = ["History", "read_history"]
