"""Checks of the box itself: its software, its providers, its disk and its certificates."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path

from cryptography import x509
from pydantic import BaseModel

from koopline_edge.config.site import Site
from koopline_edge.discovery.probe import Finding
from koopline_edge.errors import UserError
from koopline_edge.estimation.network import Network

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
# JetPack's major version by the release number of its Linux.
_JETPACKS = {32: 4, 34: 5, 35: 5, 36: 6, 38: 7, 39: 7}
_RENEW_WITHIN_DAYS = 30


def installed_packages() -> dict[str, str]:
    return {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}


def check_software(packages: dict[str, str], tegra_release: Path = TEGRA_RELEASE) -> Iterator[Finding]:
    python = f"{platform.python_version()} on {platform.machine()}, Koopline {packages.get('koopline', 'from source')}"
    yield Finding("Python", True, python)
    runtimes = [f"{name} {packages[name]}" for name in ("onnxruntime", "onnxruntime-gpu") if name in packages]
    if len(runtimes) == 1:
        yield Finding("onnxruntime", True, runtimes[0])
    elif runtimes:
        remedy = "Uninstall both, and install koopline[cpu] or koopline[gpu]."
        yield Finding("onnxruntime", False, f"{' beside '.join(runtimes)} loses CUDA. {remedy}")
    if tegra_release.exists():
        yield _check_jetpack(tegra_release.read_text(errors="replace"), packages)


def _check_jetpack(release: str, packages: dict[str, str]) -> Finding:
    number = re.search(r"R(\d+)", release)
    jetpack = _JETPACKS.get(int(number[1])) if number else None
    if jetpack is None:
        return Finding("JetPack", None, f"Koopline does not know this release: {release.splitlines()[:1]}.")
    if jetpack < 6:
        return Finding(
            "JetPack", False, f"{jetpack} is too old for onnxruntime's GPU wheels. Flash 6.1 or later."
        )
    if "onnxruntime-gpu" not in packages:
        return Finding(
            "JetPack", None, f"{jetpack}, but the GPU is unused. Install the jetpack{jetpack} kit to use it."
        )
    if jetpack == 6 and (sys.version_info[:2] != (3, 10) or not packages.get("numpy", "").startswith("1.")):
        return Finding(
            "JetPack", False, "6's onnxruntime needs Python 3.10 and numpy 1. Install the jetpack6 kit."
        )
    return Finding("JetPack", True, str(jetpack))


def check_providers(network: Network) -> Iterator[Finding]:
    yield Finding("provider", True, f"{network.provider}, which reproduces the model's test vectors")
    for provider, problem in network.problems.items():
        yield Finding(f"provider {provider}", None, f"Not used, because {problem}.")


def check_disk(site: Site) -> Finding:
    existing = next(folder for folder in (site.state, *site.state.resolve().parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding(
            "disk",
            False,
            f"This user cannot write to {existing}. Run as the daemon's user, or change `state`.",
        )
    free = shutil.disk_usage(existing).free
    room = f"{free / 1e9:.1f} GB free for {site.state}"
    if free + sum(path.stat().st_size for path in site.state.glob("state.sqlite*")) < site.storage.max_size:
        return Finding(
            "disk", False, f"{room}, which is less than `storage.max_size`. Lower that, or make room."
        )
    return Finding("disk", True, room)


def check_certificates(site: Site) -> Iterator[Finding]:
    for path in dict.fromkeys(_certificate_files(site)):
        from koopline_edge.connectors.opcua.certificates import read_certificates

        try:
            yield check_expiry(f"certificate {path.name}", read_certificates(path)[0])
        except UserError as error:
            yield Finding(f"certificate {path.name}", False, str(error))


def check_expiry(subject: str, certificate: x509.Certificate) -> Finding:
    today, end = datetime.now(timezone.utc), certificate.not_valid_after_utc
    if today < certificate.not_valid_before_utc:
        return Finding(
            subject, False, f"Not valid until {certificate.not_valid_before_utc:%F}. Check the box's clock."
        )
    if today > end:
        return Finding(subject, False, f"It expired on {end:%F}. Renew it.")
    if (end - today).days < _RENEW_WITHIN_DAYS:
        return Finding(subject, None, f"It expires on {end:%F}. Renew it now.")
    return Finding(subject, True, f"valid until {end:%F}")


def _certificate_files(settings: object) -> Iterator[Path]:
    if isinstance(settings, list):
        for item in settings:
            yield from _certificate_files(item)
    elif isinstance(settings, BaseModel):
        for key, value in settings:
            if isinstance(value, Path) and key.endswith(("certificate", "ca")):
                yield value
            elif isinstance(value, Path) and key == "trust":
                yield from sorted(
                    path for path in value.glob("*") if path.suffix in (".pem", ".der", ".crt", ".cer")
                )
            else:
                yield from _certificate_files(value)
