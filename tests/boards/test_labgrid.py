"""Places that a real labgrid coordinator hands out."""

import getpass
import json
import shutil
import signal
import sys
from contextlib import ExitStack

import pytest

from kit import TOOLCHAINS, cases, wait_until
from lab import lab_with, power_switch, running
from nngate.boards.emulated import image
from nngate.config.targets import Target, TargetTable
from scripts import SCRIPTED, WAITS, scripted
from sshd import SSHD, free_port, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
RELU = ["run", *cases("relu"), "--target=farm", SCRIPTED]


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """A lab whose one board is this machine, and the keys that a table needs for it."""
    with serving(tmp_path_factory.mktemp("sshd")) as sshd:
        service = {"address": "127.0.0.1", "port": sshd.port, "username": getpass.getuser()}
        with lab_with(tmp_path_factory.mktemp("lab"), {"NetworkService": service}) as lab:
            login = {"key": f"{sshd.folder}/client", "known_hosts": f"{sshd.folder}/known_hosts"}
            yield lab, {**login, "python": sys.executable, "folder": str(sshd.folder)}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_place_is_given_back_however_the_run_ends(project, farm, how):
    lab, keys = farm
    scripted(project, WAITS, lab.table(place="rock5-a", **keys))
    started = project.start(*RELU)
    wait_until((project.root / "begun").exists)
    assert "rock5-a" in lab.client("who")
    started.send_signal(how)

    assert project.finish(started).code != 0
    wait_until(lab.is_free, 60)


def test_it_waits_for_a_place_that_another_has(project, farm):
    lab, keys = farm
    lab.client("-p", "rock5-a", "acquire")
    scripted(project, "", lab.table(lease_wait=0, **keys), "tags.board = 'rock5'")
    impatient = project.nngate(*RELU)
    scripted(project, "", lab.table(**keys), "tags.board = 'rock5'")
    started = project.start(*RELU)
    wait_until(lambda: "waiting" in lab.client("reservations"))
    lab.client("-p", "rock5-a", "release")
    run = project.finish(started)

    assert (impatient.code, "desk/tester" in impatient.only["detail"]) == (6, True), impatient.text
    assert (run.code, lab.is_free()) == (0, True), run.text


def test_a_place_that_does_not_exist_is_a_settings_error(project, farm):
    scripted(project, "", farm[0].table(place="rock5-z"))
    run = project.nngate(*RELU)

    assert (run.code, "Its places are: rock5-a" in run.text) == (4, True), run.text


@pytest.mark.skipif(not shutil.which("qemu-system-aarch64"), reason="no QEMU")
def test_the_emulated_board_is_switched_on_cycled_after_a_freeze_and_heard_to_panic(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    files = image.built(Target("emulated", TargetTable(kind="emulated"), project.root))
    ssh, serial = free_port(), free_port()
    qemu = [
        *("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72", "-m", "400M", "-nodefaults"),
        *("-kernel", files / image.KERNEL, "-initrd", files / image.INITRD, "-display", "none"),
        *("-append", "console=ttyAMA0 quiet panic=1"),
        *("-drive", f"file={files / image.DISK},format=raw,if=none,id=disk,snapshot=on"),
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{ssh}-:22"),
        *("-device", "virtio-blk-device,drive=disk", "-device", "virtio-net-device,netdev=net"),
        *("-serial", f"tcp:127.0.0.1:{serial},server=on,wait=off"),
    ]
    project.write("known", f"[127.0.0.1]:{ssh} {(files / image.HOST_KEY).read_text()}")
    keys = {"key": str(files / image.CLIENT_KEY), "known_hosts": "known"}
    models = [project.model(name) for name in ("harm-freeze-end", "harm-panic-end", "sound")]

    def switch(on):
        return powered.enter_context(running(qemu, tmp_path)) if on else powered.close()

    with ExitStack() as powered, power_switch(switch) as (power, changes):
        resources = {
            "NetworkService": {"address": "127.0.0.1", "port": ssh, "username": "root"},
            "NetworkSerialPort": {"host": "127.0.0.1", "port": serial, "protocol": "raw"},
            "NetworkPowerPort": power,
        }
        with lab_with(tmp_path, resources) as lab:
            project.settings(
                f"[toolchains.hazard]\nadapter = {json.dumps(str(TOOLCHAINS / 'hazard.py'))}",
                lab.table(place="rock5-a", patience=12, boot_timeout=40, **keys),
            )
            flags = ["--toolchain=hazard", "--target=farm", "--no-backtrace"]
            run = project.nngate("check", *models, *project.data(), *flags)
            assert lab.is_free()

    assert run.column("status") == ["timeout", "crash", "pass"], run.text
    assert "Kernel panic" in run.results[1]["detail"]
    assert changes == [True, *[False, True] * 2, False]  # The freeze is tried twice.
