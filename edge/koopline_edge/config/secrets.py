"""Passwords. A site file says where one is kept and never holds it, so no copy of the settings can leak it."""

import os

from pydantic import model_validator

from koopline_edge.config.fields import Name, RelativePath, Section
from koopline_edge.errors import UserError


class Secret(Section):
    env: Name | None = None
    """The environment variable that holds it."""
    file: RelativePath | None = None
    """The file that holds it."""

    @model_validator(mode="before")
    @classmethod
    def _names_one_place(cls, given: object) -> object:
        if not isinstance(given, dict) or sum(place is not None for place in given.values()) != 1:
            raise ValueError("keep the secret out of this file: write {env: NAME} or {file: PATH}")
        return given

    def reveal(self) -> str:
        if self.file is None:
            secret = os.environ.get(self.env or "")
            if secret is None:
                raise UserError(f"The site file names the environment variable {self.env}. Set it.")
            return secret
        try:
            # Editors add a line end, and `echo secret > file` on Windows a space too.
            secret = self.file.read_text("utf-8-sig").rstrip()
        except OSError as error:
            raise UserError(f"{self.file}: {error.strerror}. The site file names it as a secret.") from None
        except UnicodeDecodeError:
            raise UserError(f"{self.file} is not UTF-8 text. Save the secret as UTF-8.") from None
        if not secret:
            raise UserError(f"{self.file} is empty. Write the secret into it.")
        return secret
