import subprocess
from pathlib import Path


def intercepted(folder, **settings):
    """The environment for a daemon that runs under system_calls.c, with that file's settings."""
    library = folder / "system_calls.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl"], check=True
    )
    return {"LD_PRELOAD": str(library), **{name: str(value) for name, value in settings.items()}}
