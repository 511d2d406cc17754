"""Passes pip's index and network settings to uv, which does not read them itself."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

from nngate.errors import Lost
from nngate.processes.log import last_words

# uv would read [tool.uv] from the folders above the cache. The user's own uv.toml still counts.
NO_PROJECT = "--project=/"
_SECTIONS = ("global", "install", ":env:")  # Each overrides those before it.
_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def uv_settings() -> tuple[list[str], dict[str, str]]:
    """Return flags and environment variables for `uv pip install`.

    URLs may hold passwords, so they are never passed as flags.
    """
    pip = _pip_settings()
    if "extra-index-url" in pip:
        pip["extra-index-url"] = " ".join(_present(pip["extra-index-url"]))
    variables = {name: pip[key] for key, name in _VARIABLES.items() if pip.get(key)}
    if links := _present(pip.get("find-links", "")):
        variables["UV_FIND_LINKS"] = ",".join(links)
    if pip.get("extra-index-url"):  # pip looks in every index; uv stops at the first with the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    offline = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    flags = [NO_PROJECT, *["--no-index"] * offline]
    return flags, {k: v for k, v in variables.items() if k not in os.environ}


def _pip_settings() -> dict[str, str]:
    listing = subprocess.run(
        [sys.executable, "-P", "-m", "pip", "config", "list"],
        capture_output=True,
        text=True,
        check=False,
    )
    if listing.returncode:
        raise Lost(
            f"pip's settings cannot be read: {last_words(listing.stdout + listing.stderr, 3)}"
        )
    lines = [line.partition("=") for line in listing.stdout.splitlines()]
    return {
        key.removeprefix(f"{section}."): str(ast.literal_eval(value)).strip()
        for section in _SECTIONS
        for key, _, value in lines
        if key.startswith(f"{section}.")
    }


def _present(places: str) -> list[str]:
    """Drop local folders that do not exist from `places`: pip skips them, but uv fails."""
    kept = []
    for place in places.split():
        parts = urlparse(place)
        if parts.scheme == "":
            path = Path(place).expanduser().absolute()
            kept += [str(path)] * path.exists()
        elif parts.scheme != "file" or Path(unquote(parts.path)).exists():
            kept.append(place)
    return kept
