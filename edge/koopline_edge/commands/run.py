"""`koopline-edge run`."""

import os
import sys

from koopline_edge.commands.app import collect_garbage_rarely
from koopline_edge.commands.options import SiteFile


def run(site_file: SiteFile) -> None:
    """Serve a line until stopped."""
    # A batch's matrices are too small for threads to help, and idle ones spin on cores that other lines need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A job holds the interpreter for this long while an estimate waits. The default is 5 ms.
    sys.setswitchinterval(0.0002)

    import uvloop

    from koopline_edge.config.site import read_site
    from koopline_edge.daemon.logs import start_logging
    from koopline_edge.daemon.service import Daemon
    from koopline_edge.store.database import lock_folder

    site = read_site(site_file)
    start_logging(site.log)
    with lock_folder(site.state):
        daemon = Daemon(site)
        collect_garbage_rarely()
        uvloop.run(daemon.run())
