"""Unpacks Debian's arm64 packages, through a private apt that needs no root."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from nngate.envs.install import run_installer
from nngate.errors import Lost

RELEASE = "bookworm"
PYTHON = "3.11"  # The Python version of that release.
PACKAGES = (
    *("python3-minimal", "libpython3-stdlib", "libstdc++6", "busybox-static", "dropbear-bin"),
    *(
        f"{name}/{RELEASE}-backports"
        for name in (
            "adbd",
            "android-libbase",
            "android-libboringssl",
            "android-libcutils",
            "android-liblog",
        )
    ),
)
_KERNEL = "linux-image-cloud-arm64"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_TITLE = "the emulated board"


def unpack(scratch: Path, root: Path, kernel: Path) -> None:
    if not (shutil.which("apt-get") and _KEYRING.exists()):
        raise Lost("building it needs apt and the package debian-archive-keyring")
    for name in ("lists/partial", "archives/partial", "empty"):
        (scratch / name).mkdir(parents=True)
    (scratch / "status").touch()
    source = f"deb [arch=arm64 signed-by={_KEYRING}] {_mirror()}"
    (scratch / "sources").write_text(
        f"{source} {RELEASE} main\n{source} {RELEASE}-backports main\n"
    )
    settings = {
        "Dir::State": scratch,
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch,
        "Dir::Etc::SourceList": scratch / "sources",
        **dict.fromkeys(
            ("Dir::Etc::SourceParts", "Dir::Etc::Preferences", "Dir::Etc::PreferencesParts"),
            scratch / "empty",
        ),
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Default-Release": "",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
    }
    # Clear the host's post-update hooks, which would clean the host's own apt cache.
    (scratch / "config").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    options = [
        "-c",
        str(scratch / "config"),
        *(f"-o{key}={value}" for key, value in settings.items()),
    ]

    def apt(program: str, *words: str) -> str:
        run_installer([program, *options, *words], {"LC_ALL": "C"}, scratch, _TITLE)
        return (scratch / "install.log").read_text(errors="replace")

    apt("apt-get", "update", "-qq")
    apt("apt-get", "install", "--download-only", "-y", "-qq", *PACKAGES)
    image = re.search(r"Depends: (linux-image-\S+)", apt("apt-cache", "depends", _KERNEL))
    if not image:
        raise Lost(f"{_KERNEL} names no kernel")
    apt("apt-get", "download", "-qq", image[1])
    for folder, into in ((scratch / "archives", root), (scratch, kernel)):
        for package in sorted(folder.glob("*.deb")):
            subprocess.run(["dpkg-deb", "-x", package, into], check=True, capture_output=True)


def _mirror() -> str:
    if chosen := os.environ.get("NNGATE_DEBIAN_MIRROR"):
        return chosen
    listed = subprocess.run(
        ["apt-get", "update", "--print-uris"], capture_output=True, text=True, check=False
    )
    if found := re.search(r"'(\S+/debian)/dists/\S+/InRelease' \S*debian\S*_dists", listed.stdout):
        return found[1]
    raise Lost("this host's apt knows no Debian mirror: give its address in NNGATE_DEBIAN_MIRROR")
