"""Errors that are the user's to mend. Any other exception is a fault in Koopline."""


class UserError(Exception):
    """A wrong file, setting or command. Its text names the place and the remedy, and is all a user sees."""
