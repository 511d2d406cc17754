"""Builds and caches the emulated board's kernel, initrd and disk image."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from nngate import cache
from nngate.boards.emulated import debian
from nngate.config import tools
from nngate.config.project import Project
from nngate.config.settings import Settings
from nngate.config.targets import Target
from nngate.envs import interpreters
from nngate.envs.install import run_installer
from nngate.envs.mirrors import uv_settings
from nngate.errors import Lost, one_line

KERNEL, INITRD, DISK, CLIENT_KEY, HOST_KEY = (
    "kernel",
    "initrd",
    "disk",
    "client-key",
    "host-key.pub",
)
_MODULES = (
    "virtio",
    "virtio_ring",
    "virtio_mmio",
    "virtio_blk",
    "failover",
    "net_failover",
    "virtio_net",
)
_RUNTIMES = ("onnxruntime", "litert")
_FREE_SPACE = 1 << 30
_SITE = "usr/lib/python3/dist-packages"

_FIRST_INIT = f"""#!/busybox sh
for module in {" ".join(_MODULES)}; do /busybox insmod /$module.ko; done
/busybox mkdir -p /dev /disk
/busybox mount -t devtmpfs none /dev
until /busybox mount -t ext4 /dev/vda /disk; do /busybox sleep 0.1; done
exec /busybox switch_root /disk /init
"""
# adbd gives a root shell without authentication, so it runs only inside the emulator.
_INIT = """#!/bin/busybox sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
busybox mount -t proc none /proc
busybox --install -s
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mkdir /dev/pts && mount -t devpts none /dev/pts
chown -R 0:0 /root
hostname emulated
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
while :; do dropbear -F -s -r /etc/host-key; sleep 1; done >/dev/null 2>&1 &
while :; do /usr/lib/android-sdk/platform-tools/adbd; sleep 1; done >/dev/null 2>&1 &
while :; do wait; done
"""


def built(target: Target) -> Path:
    packages = _packages(target)
    key = cache.digest(packages, cache.content_digest(Path(__file__), Path(debian.__file__)))

    def fill(folder: Path) -> None:
        cache.progress(f"building the emulated board with {', '.join(packages)}, once")
        scratch = folder / "scratch"
        try:
            _build(folder, scratch, packages)
        except subprocess.CalledProcessError as error:
            raise Lost(f"{error.cmd[0]} failed: {one_line(error.stderr)}") from error
        shutil.rmtree(scratch)

    def whole(folder: Path) -> bool:
        return all(
            (folder / name).exists() for name in (KERNEL, INITRD, DISK, CLIENT_KEY, HOST_KEY)
        )

    return cache.folder("boards", f"emulated-{key}", fill, whole)


def _packages(target: Target) -> list[str]:
    """Return the packages to install: the target's `install` list, or the default runtimes."""
    usual = [tools.toolchain(name, Project(target.root, Settings())) for name in _RUNTIMES]
    return list(target.table.install) or [f"{tool.facts.package}=={tool.version}" for tool in usual]


def _build(folder: Path, scratch: Path, packages: list[str]) -> None:
    make_disk = shutil.which("mke2fs", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not make_disk:
        raise Lost("building it needs mke2fs, from the package e2fsprogs")
    root, kernel = scratch / "root", scratch / "kernel"
    debian.unpack(scratch, root, kernel)
    shutil.copyfile(next(kernel.glob("boot/vmlinuz-*")), folder / KERNEL)
    first = {f"{name}.ko": next(kernel.rglob(f"{name}.ko")).read_bytes() for name in _MODULES}
    first |= {"busybox": (root / "bin/busybox").read_bytes(), "init": _FIRST_INIT.encode()}
    (folder / INITRD).write_bytes(_cpio(first))
    _install(packages, root, scratch)
    _furnish(root, folder)
    size = _FREE_SPACE + 2 * sum(file.lstat().st_size for file in root.rglob("*"))
    command = [
        make_disk,
        "-q",
        "-t",
        "ext4",
        "-m",
        "0",
        "-d",
        str(root),
        str(folder / DISK),
        f"{size >> 10}k",
    ]
    subprocess.run(command, check=True, capture_output=True, text=True)


def _install(packages: list[str], root: Path, scratch: Path) -> None:
    flags, variables = uv_settings()
    command = [
        *(
            find_uv_bin(),
            "pip",
            "install",
            "--python",
            sys.executable,
            "--target",
            str(root / _SITE),
        ),
        *("--python-platform", "aarch64-manylinux_2_35", "--python-version", debian.PYTHON),
        *("--only-binary", ":all:", "--link-mode", "copy", *flags, "--", "numpy", *packages),
    ]
    run_installer(command, variables, scratch, "the emulated board")
    # Compile the bytecode on the host. Under emulation it would take a minute at each start.
    if python := interpreters.find_python(f"=={debian.PYTHON}.*"):
        folders = [str(root / _SITE), str(root / f"usr/lib/python{debian.PYTHON}")]
        unused = r"/(tests?|transformers|tools|f2py|quantization)/"
        compiling = [
            python,
            "-m",
            "compileall",
            "-qq",
            "-x",
            unused,
            "-s",
            str(root),
            "-p",
            "/",
            *folders,
        ]
        subprocess.run(compiling, check=False, capture_output=True)


def _furnish(root: Path, folder: Path) -> None:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import (
        Encoding,
        NoEncryption,
        PrivateFormat,
        PublicFormat,
    )

    client, host = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    client_line, host_line = (
        k.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"
        for k in (client, host)
    )
    (folder / CLIENT_KEY).touch(0o600)
    (folder / CLIENT_KEY).write_bytes(
        client.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    )
    (folder / HOST_KEY).write_bytes(host_line)
    for name in ("proc", "sys", "dev", "tmp", "var/tmp", "root/.ssh", "sbin", "usr/sbin"):
        (root / name).mkdir(parents=True, exist_ok=True)
    as_dropbear_has_it = (
        b"ssh-ed25519",
        host.private_bytes_raw() + host.public_key().public_bytes_raw(),
    )
    for name, content in {
        "init": _INIT.encode(),
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\n",
        "etc/group": b"root:x:0:\n",
        "etc/host-key": b"".join(
            struct.pack(">I", len(part)) + part for part in as_dropbear_has_it
        ),
        "root/.ssh/authorized_keys": client_line,
    }.items():
        (root / name).write_bytes(content)
    for name in ("init", "root", "root/.ssh", "root/.ssh/authorized_keys"):
        (root / name).chmod(0o700)


def _cpio(files: dict[str, bytes]) -> bytes:
    """Return a cpio archive in the kernel's "newc" format, with executable top-level files."""
    archive = b""
    for number, (name, content) in enumerate([*files.items(), ("TRAILER!!!", b"")], start=1):
        fields = (number, 0o100755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        for part in (f"070701{''.join(f'{n:08x}' for n in fields)}{name}\0".encode(), content):
            archive += part + bytes(-len(part) % 4)
    return archive
