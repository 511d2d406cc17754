"""What Linux and adb tell of real machines, by the kernel's sources and published readings."""

import socket
import threading

import pytest

from nngate.boardcheck import health
from nngate.boards import survey


def surveyed(root, kind, readings):
    value = {"thermal_zone": "temp", "cooling_device": "cur_state"}[kind]
    for number, (name, reading) in enumerate(readings.items()):
        folder = root / f"sys/class/thermal/{kind}{number}"
        folder.mkdir(parents=True)
        (folder / "type").write_text(f"{name}\n")
        (folder / value).write_text(f"{reading}\n")
    return survey.of_host(str(root))


def test_a_jetsons_pmic_is_no_thermometer(tmp_path):
    """The zones of a Xavier NX, as reported to balena-os/balena-jetson."""
    zones = {"CPU-therm": 41500, "GPU-therm": 40000, "PMIC-Die": 100000}
    assert surveyed(tmp_path, "thermal_zone", zones).celsius == 41.5


def test_only_a_cooling_device_that_limits_a_clock_is_throttling(tmp_path):
    """The names are those of intel_tcc_cooling.c, pcie_cooling.c and cpufreq_cooling.c."""
    states = {"TCC Offset": 5, "PCIe_Port_Link_Speed_0000:00:01.0": 2, "cpufreq-cpu4": 1}
    assert surveyed(tmp_path, "cooling_device", states).slowed == ["cpufreq-cpu4"]


@pytest.mark.parametrize(
    ("platform", "soc", "fits"),
    [
        ("rk3566", "rk3568", True),
        ("rk3588", "rk3588s", True),
        ("rk3566", "rk3562", False),
        ("rv1126b", "rv1126", False),
    ],
)
def test_a_chip_runs_the_files_of_its_own_family(platform, soc, fits):
    assert (health._family(platform) == health._family(soc)) is fits


def test_an_adbd_without_shell_protocol_2_points_to_ssh(project):
    """The server speaks adb's SERVICES.TXT, for a device that lists no features, as Buildroot's."""

    def serve(listener):
        while True:
            try:
                client = listener.accept()[0]
            except OSError:
                return
            with client, client.makefile("rb") as requests:
                while size := requests.read(4):
                    asked = requests.read(int(size, 16))
                    client.sendall(b"OKAY00040029" if asked == b"host:version" else b"OKAY0000")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        port = listener.getsockname()[1]
        project.settings(f"[targets.old]\nkind = 'adb'\nserial = 'c3d9b86'\nport = {port}")
        run = project.nngate("check", project.model("m"), "--target=old")

    assert run.code == 4
    assert 'reach it with kind = "ssh"' in run.text
