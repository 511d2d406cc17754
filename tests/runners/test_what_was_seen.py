"""A failure gets its own status, and what comes after it does not erase it."""

from kit import WRONG, command_table

SEGV = "['sh', '-c', 'kill -SEGV $$']"


def test_a_crash_that_leaves_the_device_unusable_stays_a_crash(project, wrong):
    broken = project.root / "broken"
    faults = {"crash": "libc.strlen(None)", "mismatch": "y += 1"}
    for status, code in faults.items():
        broken.unlink(missing_ok=True)
        model = wrong("m", f"open({str(broken)!r}, 'w').close(); {code}")
        run = project.nngate("check", model, WRONG, "--no-backtrace", env={"BROKEN": str(broken)})

        assert (run.only["status"], run.only["attempts"], run.code) == (status, [status, "lost"], 1)
        assert (run.folder / run.only["evidence"] / "worker.log").exists()


def test_so_it_does_in_a_timed_test(project, wrong):
    broken = project.root / "broken"
    model = wrong("m", f"open({str(broken)!r}, 'w').close(); libc.strlen(None)")
    timed = ["--measure-only", "--no-backtrace"]
    assert (
        project.nngate("check", model, WRONG, *timed, env={"BROKEN": str(broken)}).only["status"]
        == "crash"
    )


def test_a_wrong_answer_is_kept_if_a_later_run_fails(project, wrong):
    gone = wrong("gone", "y += 1\nif run > 1: raise Unavailable('the device is gone')")
    dies = wrong("dies", "y += 1\nif run > 1: libc.strlen(None)")
    run = project.nngate("check", gone, dies, WRONG, "--no-backtrace")
    assert run.statuses == {"gone": "mismatch", "dies": "crash"}
    assert "before that: output y, 6 of 6 values differ" in run["dies"]["notes"]


def test_what_an_adapters_program_did_and_said_decides_the_status(project, wrong):
    returned = "raise RuntimeError('compile returned -1')"
    faults = {
        "segv": (f"subprocess.run({SEGV}, check=True)", "crash"),
        "shell": ("subprocess.run('exit 134', shell=True, check=True)", "crash"),
        "wrapped": (
            f"\ntry: subprocess.run({SEGV}, check=True)\n"
            "except Exception as e: raise RuntimeError('no') from e",
            "crash",
        ),
        "exit": ("subprocess.run('exit 1', shell=True, check=True)", "error"),
        "missing": ("subprocess.run(['no-such-compiler'])", "lost"),
        "stderr": (f"os.write(2, b'no kernel for Relu\\n'); {returned}", "unsupported"),
        "buffered": (f"libc.printf(b'no kernel for Relu\\n'); {returned}", "unsupported"),
        "captured": (
            "subprocess.run('echo no kernel for Relu; exit 1', shell=True, check=True, "
            "capture_output=True)",
            "unsupported",
        ),
        "warning": (
            f"print('warning: no kernel for Relu, so the CPU takes it'); {returned}",
            "error",
        ),
        "code": ("raise RuntimeError('init returned -6')", "error"),
    }
    models = [wrong(name, f"convert: {code}") for name, (code, _) in faults.items()]
    run = project.nngate("check", *models, *project.data(), WRONG, "--no-backtrace")

    assert run.statuses == {name: status for name, (_, status) in faults.items()}
    assert (run["segv"]["signal"], run["shell"]["signal"]) == ("SIGSEGV", "SIGABRT")
    assert run["stderr"]["signature"]["cause"] == "Relu"


def test_a_refusal_in_an_earlier_stage_does_not_explain_an_error(project, wrong):
    code = "print('no kernel for Relu')\nif run > 1: raise RuntimeError('out of handles')"
    quiet = wrong("m", code.replace("print", "run == 1 and print"))
    assert project.nngate("check", quiet, *project.data(), WRONG).only["status"] == "error"


def test_a_wrapper_that_tells_of_a_signal_has_crashed(project):
    scripts = {
        "words": ("echo 'Segmentation fault'; exit 1", "crash"),
        "bash": ("sh -c 'kill -BUS $$'; exit 1", "crash"),
        "hidden": ("sh -c 'kill -SEGV $$'; cp {inputs}/0.npy {outputs}", "crash"),
        "code": ("exit 139", "crash"),
        "plain": ("echo 'compilation aborted: bad segmentation head'; exit 1", "error"),
    }
    project.settings(
        *(
            command_table(name, run=["bash", "-c", script, "{outputs}"])
            for name, (script, _) in scripts.items()
        )
    )
    toolchains = [f"--toolchain={name}" for name in scripts]
    run = project.nngate(
        "check", project.model("m"), *project.data(), *toolchains, "--no-backtrace"
    )
    assert run.column("status") == [status for _, status in scripts.values()]
