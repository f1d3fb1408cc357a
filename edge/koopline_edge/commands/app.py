"""What both command-line programs do alike."""

import gc
import sys
from collections.abc import Callable, Sequence

import typer

from koopline_edge.errors import UserError


def run_program(summary: str, commands: Sequence[Callable[..., None]]) -> None:
    app = typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        # Plain help loads in half the time, and a plain traceback shows no variables, so no secrets.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in commands:
        app.command()(command)
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as missing:
        extras = "cpu,train" if sys.modules.get("koopline_trainer") else "cpu"
        sys.exit(
            f"Error: this command needs {missing.name}. Install Koopline with its extras: koopline[{extras}]"
        )


def collect_garbage_rarely() -> None:
    """For running an engine. A batch makes thousands of objects and no cycles, so collections would find nothing."""
    gc.freeze()
    gc.set_threshold(50_000)
