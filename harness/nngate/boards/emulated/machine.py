"""Starts, resets and stops the emulated board. The first process to need it owns it."""

import json
import os
import shutil
import socket
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from nngate.boards.emulated import image
from nngate.config.targets import Target
from nngate.errors import Lost
from nngate.processes.log import Log, last_words
from nngate.processes.process import Launch, Process

QEMU = "qemu-system-aarch64"
_LOOPBACK = "127.0.0.1"
_GUEST_PORTS = {"ssh": 22, "adb": 5555}


class Machine:
    def __init__(self, target: Target, folder: Path) -> None:
        self._target, self._folder, self._state = target, folder, folder / "machine.json"
        self._console = folder / "console.log"
        self._owned = ExitStack()
        self._processes: list[Process] = []

    def start(self) -> None:
        if self._state.exists():
            return
        table = self._target.table
        for program, package in (
            (QEMU, "qemu-system-arm"),
            *[("adb", "adb")] * (table.link == "adb"),
        ):
            if not shutil.which(program):
                raise Lost(f"{program} is not installed: on Debian or Ubuntu, it is in {package}")
        files, (port, server) = image.built(self._target), _free_ports()
        disk = str(files / image.DISK).replace(",", ",,")
        forward = f"hostfwd=tcp:{_LOOPBACK}:{port}-:{_GUEST_PORTS[table.link]}"
        self._spawn(
            # With -cpu max it boots four times more slowly.
            *(QEMU, "-M", "virt", "-cpu", "cortex-a72", "-m", f"{table.memory >> 20}M"),
            *("-kernel", str(files / image.KERNEL), "-initrd", str(files / image.INITRD)),
            *("-append", "console=ttyAMA0 quiet panic=1", "-nodefaults", "-display", "none"),
            *("-drive", f"file={disk},format=raw,if=none,id=disk,snapshot=on"),
            *("-netdev", f"user,id=net,restrict=on,{forward}"),
            *("-device", "virtio-blk-device,drive=disk", "-device", "virtio-net-device,netdev=net"),
            *("-serial", f"file:{self._console.name}", "-qmp", "unix:qmp,server=on,wait=off"),
        )
        way: dict[str, Any] = {"kind": "adb", "serial": f"{_LOOPBACK}:{port}", "port": server}
        if table.link == "adb":
            self._spawn("adb", "-L", f"tcp:{server}", "nodaemon", "server")
        else:
            known = self._folder / "known_hosts"
            known.write_text(f"[{_LOOPBACK}]:{port} {(files / image.HOST_KEY).read_text()}")
            way = {"kind": "ssh", "host": _LOOPBACK, "port": port, "user": "root"}
            way |= {"key": str(files / image.CLIENT_KEY), "known_hosts": str(known)}
        self._state.write_text(json.dumps(way | {"console": str(self._console)}))

    def way_in(self) -> Target:
        """Return this board as an SSH or ADB target. Raise Lost if the emulator has stopped."""
        for process in self._processes:
            if process.has_ended():
                words = last_words(process.log.text(), 2) or "it was switched off"
                raise Lost(f"its emulator has stopped: {words}")
        table = self._target.table.model_copy(update=json.loads(self._state.read_text()))
        return replace(self._target, table=table)

    def reset(self) -> None:
        folder = os.open(self._folder, os.O_RDONLY)  # The socket's full path may be too long.
        try:
            with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile("rb") as replies:
                monitor.settimeout(30)
                monitor.connect(f"/proc/self/fd/{folder}/qmp")
                for command in ("qmp_capabilities", "system_reset", "cont"):
                    monitor.sendall(json.dumps({"execute": command}).encode())
                    next(
                        (line for line in replies if line.startswith((b'{"return"', b'{"error"'))),
                        None,
                    )
        except OSError as error:
            raise Lost(f"its emulator has stopped: {error}") from error
        finally:
            os.close(folder)

    def close(self) -> None:
        self._owned.close()

    def _spawn(self, *command: str) -> None:
        log = self._owned.enter_context(closing(Log(self._folder / f"{command[0]}.log")))
        # The private adb server must not look for other devices, and stores its keys here.
        alone = {"ADB_EMU": "0", "ADB_MDNS": "0", "ADB_USB": "0", "HOME": str(self._folder)}
        env = {
            **os.environ,
            **alone,
            "TMPDIR": str(self._folder),
            "ADB_LOCAL_TRANSPORT_MAX_PORT": "0",
        }
        process = self._owned.enter_context(Process(Launch(command, env, self._folder), log))
        self._processes.append(process)


def _free_ports() -> tuple[int, int]:
    with socket.create_server((_LOOPBACK, 0)) as one, socket.create_server((_LOOPBACK, 0)) as two:
        return one.getsockname()[1], two.getsockname()[1]
