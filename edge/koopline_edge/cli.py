"""`koopline-edge`: the commands for the box."""

from koopline_edge.commands.acknowledge import acknowledge
from koopline_edge.commands.app import run_program
from koopline_edge.commands.bench import bench
from koopline_edge.commands.browse import browse
from koopline_edge.commands.certificate import certificate
from koopline_edge.commands.check import check
from koopline_edge.commands.explain import explain
from koopline_edge.commands.export import export
from koopline_edge.commands.install import install, promote, rollback
from koopline_edge.commands.page import page
from koopline_edge.commands.resync import resync
from koopline_edge.commands.run import run
from koopline_edge.commands.scrap import scrap
from koopline_edge.commands.shelve import shelve, unshelve
from koopline_edge.commands.status import audit, status


def main() -> None:
    run_program(
        "Serve quality estimates, alarms and setpoints for a production line.",
        [
            run,
            check,
            status,
            page,
            browse,
            certificate,
            install,
            rollback,
            promote,
            export,
            explain,
            acknowledge,
            shelve,
            unshelve,
            resync,
            scrap,
            audit,
            bench,
        ],
    )
