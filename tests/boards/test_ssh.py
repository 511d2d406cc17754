"""Boards over a real sshd."""

import getpass
import json
import re
import signal
import socket
import subprocess
import threading
import tomllib
from pathlib import Path

import paramiko
import pytest

from kit import CHECKOUT, FAULTY, PLANTED, TOOLCHAINS, cases, command_table, wait_until
from nngate.config import tools
from sshd import SSHD, free_port, new_key, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
BOARD = "--target=board"
RELU = ["run", *cases("relu"), BOARD]


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.mark.parametrize(
    ("toolchain", "case"), [("openvino", "ops/Conv/3x3"), ("litert", "ops/keras.Conv2D/relu")]
)
def test_the_other_runtimes_run_there(project, sshd, python_of, toolchain, case):
    project.settings(sshd.table(project, python=python_of(tools.toolchain, toolchain)))
    run = project.nngate("run", f"--case={case}", f"--toolchain={toolchain}", BOARD)

    assert run.only["status"] == "pass", run.text


def test_a_crash_there_is_reduced_to_its_node(project, sshd):
    project.settings(f"{PLANTED}options.env.PLANT = 'segv b'", sshd.table(project))
    graph = "(float[1,2,4,4] x) => (float[1,2,4,4] y) { a = Relu(x) b = Sigmoid(a) y = Neg(b) }"
    run = project.nngate("reduce", project.model("net", graph), "--toolchain=planted", BOARD)

    assert "to 1 node (Sigmoid) on [1,2,1,1]" in run.stdout, run.text
    assert "SIGSEGV" in run.stdout
    assert "--target board" in run.stdout


def test_python_37_is_enough_there(project, sshd, python_of):
    project.settings(
        f"[toolchains.plain]\nadapter = '{TOOLCHAINS / 'hazard.py'}'",
        sshd.table(project, python=python_of(tools.framework, "tensorflow==1.15.5")),
    )
    run = project.nngate("check", project.model("sound"), "--toolchain=plain", BOARD)

    assert run.only["status"] == "pass", run.text
    assert run.only["versions"]["board_python"].startswith("3.7")


def test_workers_take_turns_in_a_folder_of_any_name_and_leave_nothing(project, sshd):
    there = project.root / "the board's $(touch oops) 板"
    mine = project.write(f"{there.name}/mine", "kept")
    project.settings(sshd.table(project, folder=str(there)))
    run = project.nngate("run", "--case=spec/test_conv_*", "--case=ops/Conv/3x3", BOARD, "-n", 2)

    assert len(run.results) > 4
    assert set(run.column("status")) == {"pass"}, run.text
    assert all(r["versions"]["runtime"] and r["target"] == "board" for r in run.results)
    assert list(there.iterdir()) == [mine]
    assert not (Path.home() / "oops").exists()


def test_an_unknown_or_changed_host_key_is_refused_until_the_advice_is_followed(project, sshd):
    known = project.write("known", "")
    project.settings(sshd.table(project, known_hosts="known"))
    unknown = project.nngate(*RELU)
    known.write_text(f"[127.0.0.1]:{sshd.port} {new_key(project.root / 'other')}")
    changed = project.nngate(*RELU)

    assert (unknown.code, changed.code) == (6, 6)
    assert "is unknown" in unknown.only["detail"]
    assert "has changed" in changed.only["detail"]
    advice = changed.only["detail"].partition("trust it: ")[2]
    subprocess.run(advice, shell=True, check=True, capture_output=True)
    assert project.nngate(*RELU).only["status"] == "pass"
    known.write_text(f"{known.read_text()}@revoked * {(sshd.folder / 'host.pub').read_text()}")
    assert "revoked" in project.nngate(*RELU).only["detail"]


def test_ssh_config_and_an_agent_let_it_in(project, sshd, tmp_path_factory):
    project.write(
        "home/.ssh/config",
        f"Host lab\n HostName 127.0.0.1\n Port {sshd.port}\n User {getpass.getuser()}\n"
        f" UserKnownHostsFile {sshd.folder}/known_hosts\n",
    )
    project.settings(
        sshd.table(project, host="lab", port=None, user=None, key=None, known_hosts=None)
    )
    door = tmp_path_factory.mktemp("a") / "s"
    env = {"HOME": str(project.root / "home"), "SSH_AUTH_SOCK": str(door)}
    with subprocess.Popen(["ssh-agent", "-D", "-a", door], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(door.exists)
            keyless = project.nngate(*RELU, env=env)
            subprocess.run(
                ["ssh-add", "-q", sshd.folder / "client"], env=project.env | env, check=True
            )
            run = project.nngate(*RELU, env=env)
        finally:
            agent.terminate()

    assert (keyless.code, "does not let" in keyless.text) == (4, True), keyless.text
    assert run.only["status"] == "pass", run.text


def test_the_password_is_offered_and_never_written(project, sshd):
    """A system's sshd takes only a real account's password, so paramiko's server hears this one."""
    heard = []

    class Door(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            heard.append(password)
            return paramiko.AUTH_FAILED

    def serve(listener):
        transport = paramiko.Transport(listener.accept()[0])
        transport.add_server_key(paramiko.Ed25519Key.from_private_key_file(sshd.folder / "host"))
        transport.start_server(server=Door())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        project.write("known", f"[127.0.0.1]:{port} {(sshd.folder / 'host.pub').read_text()}")
        project.settings(
            sshd.table(project, port=port, key=None, known_hosts="known", password_env="WORD"),
            command_table("talker", run=["sh", "-c", "echo login $WORD; exit 1", "{outputs}"]),
        )
        run = project.nngate(
            *RELU,
            "--target=sim",
            "--toolchain=talker",
            env={"WORD": "sesame-42", "SSH_AUTH_SOCK": ""},
        )

    assert heard == ["sesame-42"]
    assert sorted(run.column("status")) == ["error", "lost"]
    written = [file.read_bytes() for file in run.folder.rglob("*") if file.is_file()]
    assert any(b"login ********" in text for text in written)
    assert not any(b"sesame-42" in text for text in [*written, run.text.encode()])


def test_a_second_run_is_kept_out_until_the_holder_dies(project, sshd, new_workspace):
    hanging, other = project.root / "hanging", new_workspace()
    env = f"[targets.board.env]\nHANGING = '{hanging}'"
    project.settings(FAULTY, sshd.table(project), env)
    holder = project.start("check", project.model("hang"), "--toolchain=faulty", BOARD)
    wait_until(hanging.exists)
    other.settings(sshd.table(project, lease_wait=0))
    refused = other.nngate(*RELU)
    holder.send_signal(signal.SIGKILL)
    project.finish(holder)
    other.settings(sshd.table(project, lease_wait=90))

    assert refused.code == 6
    assert f"process-{holder.pid}" in refused.only["detail"]
    assert other.nngate(*RELU).only["status"] == "pass"
    assert not list((project.root / "there").iterdir())


@pytest.mark.parametrize("emptied", [False, True])
def test_a_lease_expires_if_its_holder_is_silent_or_a_power_cut_emptied_it(project, sshd, emptied):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    now = int(float(Path("/proc/uptime").read_text().split()[0]))
    project.write("there/nngate-board/lease", "" if emptied else f"gone {boot} {now - 55} me\n")
    project.write("there/nngate-board/expired.earlier-boot../mark", "")
    project.settings(sshd.table(project, lease_wait=30))

    assert project.nngate(*RELU).only["status"] == "pass"


def test_a_dead_board_is_reset_once_and_all_is_lost(project, sshd):
    reset = ["sh", "-c", "echo reset >> resets"]
    project.settings(sshd.table(project, port=free_port(), reset=reset, boot_timeout=1))
    run = project.nngate("run", *cases("relu", "abs", "neg"), BOARD)

    assert (run.code, run.column("status")) == (6, ["lost"] * 3)
    assert (project.root / "resets").read_text() == "reset\n"


def test_what_fails_only_on_the_board_is_set_against_the_simulator(project, sshd):
    faults = json.dumps({"test_relu": "segv", "test_neg": "load:error"})
    project.settings(FAULTY, sshd.table(project), f"[targets.board.env]\nFAULTS = '{faults}'")
    run = project.faulty(*cases("relu", "abs", "neg"), "--target=sim", BOARD)

    there = {r["case"]: r["status"] for r in run.results if r["target"] == "board"}
    assert there == {"spec/test_relu": "crash", "spec/test_neg": "error", "spec/test_abs": "pass"}
    assert "simulator against board: 2 of 3 pass in one and fail in the other" in run.text
    assert run.code == 1


def test_a_runtime_that_loads_nothing_is_the_boards_fault(project, sshd):
    faults = json.dumps({"*": "load:error"})
    project.settings(FAULTY, sshd.table(project), f"[targets.board.env]\nFAULTS = '{faults}'")
    run = project.faulty(*cases("relu", "abs"), BOARD)

    assert (run.code, run.column("status")) == (6, ["lost"] * 2)
    assert "cannot run even one convolution" in run["relu"]["detail"]


def test_an_artifact_beyond_the_space_is_lost_and_small_ones_make_room(project, sshd):
    project.settings(sshd.table(project, space=400))
    run = project.nngate(*RELU, *cases("abs", "neg", "exp", "ceil"), "--case=ops/Conv/3x3")

    assert "`space` allows" in run["ops/Conv/3x3"]["detail"]
    assert sorted(run.column("status")) == ["lost", *["pass"] * 5]


def test_the_manuals_setting_for_benchmark_model_reads_outputs_and_timings(
    project, sshd, python_of
):
    manual = (CHECKOUT / "docs/boards.md").read_text()
    (setting,) = [b for b in re.findall(r"```toml\n(.*?)```", manual, re.S) if "--graph=" in b]
    ((name, table),) = tomllib.loads(setting)["toolchains"].items()
    program = (TOOLCHAINS / "benchmark_model.py").read_text()
    python = python_of(tools.toolchain, "litert")
    project.write(table["files"][0], f"#!{python}\n{program}").chmod(0o755)
    project.settings(setting, sshd.table(project))
    run = project.nngate("run", "--case=ops/tf.add/alike", f"--toolchain={name}", BOARD)

    assert run.only["status"] == "pass", run.text
    assert 2.5 in run.only["latency_ms"].values()


def test_the_manuals_flags_for_a_gpu_keep_fp32_and_refuse_the_cpu(project, sshd, python_of):
    manual = (CHECKOUT / "docs/boards.md").read_text()
    (setting,) = [b for b in re.findall(r"```toml\n(.*?)```", manual, re.S) if "--graph=" in b]
    flags = re.search(r"^    (--use_gpu=true .*)$", manual, re.M)[1].split()
    program = (TOOLCHAINS / "benchmark_model.py").read_text()
    python = python_of(tools.toolchain, "litert")
    project.write("benchmark_model", f"#!{python}\n{program}").chmod(0o755)

    def statuses(*flags):
        own = setting.replace('    "--graph', f'{json.dumps(flags)[1:-1]}, "--graph')
        project.settings(own, sshd.table(project), "env.GPU_LACKS = 'TANH'")
        chosen = ["--case=ops/tf.add/alike", "--case=ops/tf.tanh/1x4x5x9"]
        run = project.nngate("run", *chosen, "--toolchain=benchmark_model", BOARD)
        return [run[case.partition("=")[2]]["status"] for case in chosen]

    assert statuses(*flags) == ["pass", "unsupported"]
    assert statuses("--use_gpu=true") == ["mismatch", "pass"]


def test_doctor_climbs_the_whole_ladder_or_stops_with_advice(project, sshd):
    project.settings(sshd.table(project, soak=1))
    sound = project.nngate("doctor", BOARD)
    project.settings(sshd.table(project, python="no-python"))
    broken = project.nngate("doctor", BOARD)

    # Whether this machine slows down during the soak is up to its other work.
    assert sound.code == ("slow      bringup/9-soak" in sound.text), sound.text
    assert "bringup/9-soak" in sound.text
    assert "100 answers, alike to the bit" in sound.text
    assert broken.code == 6
    assert "advice: put Python 3.7 or later" in broken.text
    assert "went there and back" not in broken.text
