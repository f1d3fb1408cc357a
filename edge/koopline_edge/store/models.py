"""The models in a state folder: the one in use, the one before it, and a candidate in shadow."""

import logging
import re

import msgspec

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.config.site import Override, Site
from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import Bundle, read_bundle, write_bundle
from koopline_edge.estimation.engine_cache import discard
from koopline_edge.estimation.model import Model
from koopline_edge.files import write_atomically
from koopline_edge.vetting import vetted_line

ACTIONS = frozenset({"install", "shadow", "promote", "rollback"})

# The keys of a line file that play no part in making stage vectors.
_FREE_KEYS = {*Override.model_fields, "role", "unit"}
_FREE_SECTIONS = {"stages", "time", "history"}

logger = logging.getLogger(__name__)


class Installed(msgspec.Struct, frozen=True):
    current: str
    previous: str | None = None
    shadow: str | None = None
    # Who made the last change.
    user: str = ""

    def after(self, action: str, model: str | None, user: str) -> "Installed":
        """`model` is the id for `install` and `shadow`. Shadowing None ends the trial."""
        if action == "shadow":
            return Installed(self.current, self.previous, model, user)
        chosen = {"install": model, "promote": self.shadow, "rollback": self.previous}[action]
        if chosen is None:
            raise UserError(
                "There is no earlier model to go back to."
                if action == "rollback"
                else "No model runs in shadow. Start one with `koopline-edge install --shadow`."
            )
        previous = self.previous if chosen == self.current else self.current
        return Installed(chosen, previous, None if chosen == self.shadow else self.shadow, user)


class ModelShelf:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._folder = site.state / "models"
        self.engines = site.state / "engines"
        self._index = self._folder / "installed.json"

    def installed(self) -> Installed | None:
        try:
            return msgspec.json.decode(self._index.read_bytes(), type=Installed)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise UserError(f"{self._index} cannot be read ({error}). Mend it, or remove it.") from None

    def read(self, model: str, *, to_serve: bool = True) -> Bundle:
        """A model that only retraces its own past needs no signature, which the site may not have asked then."""
        if not re.fullmatch("[0-9a-f]+", model):
            raise UserError(f"{model!r} is not a model's id.")
        path = self._folder / f"{model}.koop"
        if not path.exists():
            raise UserError(f"The state folder no longer holds model {model}. Copy its file to {path}.")
        return read_bundle(path, self._site.signed_by if to_serve else None)

    def load(self, model: str, *, to_serve: bool = True) -> Model:
        return Model(self.read(model, to_serve=to_serve), self._site.device, self.engines)

    def current(self) -> Bundle:
        """The model in use, or the one that would seed the folder."""
        installed = self.installed()
        return self.read(installed.current) if installed else self._seed()

    def load_seed(self) -> Model:
        return Model(self._seed(), self._site.device, self.engines)

    def seed(self, loaded: Model | None = None) -> Installed:
        """Gives an empty folder the site's model, which may be `loaded` already. The caller holds the lock."""
        installed = self.installed()
        if installed is None:
            model = loaded or Model(self._seed(), "cpu")
            vetted_line(model, self._site)
            self.add(model.bundle)
            self.record(installed := Installed(model.bundle.id))
        return installed

    def warn_if_seed_differs(self, current: str) -> None:
        try:
            seed = self._seed().id
        except UserError:
            return
        if seed != current:
            logger.warning(
                "%s is not the installed model %s, which stays in use. `koopline-edge install` changes it.",
                self._site.model,
                current,
            )

    def add(self, bundle: Bundle) -> None:
        self._folder.mkdir(exist_ok=True)
        write_bundle(bundle, self._folder / f"{bundle.id}.koop")

    def record(self, installed: Installed) -> None:
        write_atomically(self._index, msgspec.json.encode(installed))

    def tidy(self, installed: Installed) -> None:
        """Deletes the models that are no longer named. Call only once the snapshot is of the current one."""
        named = installed.current, installed.previous, installed.shadow
        for path in self._folder.glob("*.koop"):
            if path.stem not in named:
                path.unlink(missing_ok=True)
        for cache in self.engines.glob("*"):
            if cache.name.partition("-")[0] not in named:
                discard(cache)

    def _seed(self) -> Bundle:
        return read_bundle(self._site.model, self._site.signed_by)


def require_same_tracking(running: Line, new: Line) -> None:
    """Parts in flight were assembled by the running line, so only a model of the same vectors can take them on."""
    ours, theirs = _tracking_of(running), _tracking_of(new)
    if differing := [place for place in {**ours, **theirs} if ours.get(place) != theirs.get(place)]:
        raise UserError(
            f"The new model's line differs from the running one in {differing[0]}, so nothing was changed. Train it "
            "with the same line file, or stop the daemon and start it with this model and a new `state` folder."
        )


def _tracking_of(line: Line) -> Plain:
    places = {f"`{key}`": value for key, value in line.model_dump(exclude=_FREE_SECTIONS).items()}
    places["its stages"] = [stage.name for stage in line.stages]
    for stage in line.stages:
        places[f"the tracking of {stage.name}"] = stage.model_dump(exclude={"signals", "quality"})
        places[f"the signals or quality indices of {stage.name}"] = [list(stage.signals), list(stage.quality)]
        for name, entry in {**stage.signals, **stage.quality}.items():
            places[f"the settings of {name}"] = entry.model_dump(exclude=_FREE_KEYS)
    return places
