"""Tries a model before anything depends on it. A file can pass its hashes and still hold nonsense."""

from collections.abc import Iterator
from contextlib import contextmanager

from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.engine import Engine
from koopline_edge.errors import UserError
from koopline_edge.estimation.model import Model


def vetted_line(model: Model, site: Site) -> Line:
    """The model's line with the site's overrides, once an engine has been built on the two."""
    line = site.fit(model.line)
    with blamed_on_model(model):
        Engine(model, line, site.alarms, site.advice).snapshot()
    return line


@contextmanager
def blamed_on_model(model: Model) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Model {model.bundle.id} cannot run ({type(error).__name__}: {error}). Train it again with this release."
        ) from error
