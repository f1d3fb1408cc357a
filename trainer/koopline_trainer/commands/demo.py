"""`koopline demo`."""

from typing import Annotated

import typer


def demo(
    once: Annotated[
        bool, typer.Option("--once", help="Stop when quality is back, instead of at Ctrl-C.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, help="Repeats the line's noise and the training.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, where there is a desktop.")] = True,
) -> None:
    """Simulate a line, train on it and run the daemon, with nothing else installed."""
    from koopline_trainer.demo.show import run_demo

    run_demo(seed, once=once, browser=browser)
