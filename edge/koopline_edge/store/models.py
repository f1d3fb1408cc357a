"""The models in a state folder, and which of them is in use."""

import logging
from pathlib import Path

import msgspec

from koopline_edge.config.site import Site
from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import Bundle, read_bundle, write_bundle
from koopline_edge.files import write_atomically

logger = logging.getLogger(__name__)


class Installed(msgspec.Struct):
    current: str


class ModelShelf:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._folder = site.state / "models"
        self._index = self._folder / "installed.json"

    def installed(self) -> Installed | None:
        try:
            return msgspec.json.decode(self._index.read_bytes(), type=Installed)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise UserError(f"{self._index} cannot be read ({error}). Mend it, or remove it.") from None

    def read(self, model: str) -> Bundle:
        return read_bundle(self._folder / f"{model}.koop", self._site.signed_by)

    def current(self) -> Bundle:
        """The model in use, or the one that would seed the folder."""
        installed = self.installed()
        return self.read(installed.current) if installed else self._seed()

    def keep(self, bundle: Bundle) -> None:
        """Makes the model the folder's own, unless it has one. The caller holds the folder's lock."""
        if self.installed() is None:
            self._folder.mkdir(exist_ok=True)
            write_bundle(bundle, self._folder / f"{bundle.id}.koop")
            write_atomically(self._index, msgspec.json.encode(Installed(bundle.id)))
            return
        try:
            differs = self._seed().id != bundle.id
        except UserError:
            return
        if differs:
            logger.warning(
                "%s is not the installed model %s, which stays in use. `koopline-edge install` changes it.",
                self._site.model,
                bundle.id,
            )

    def _seed(self) -> Bundle:
        return read_bundle(self._site.model, self._site.signed_by)
