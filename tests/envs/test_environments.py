"""Environments that uv really makes, from an index on loopback."""

import functools
import http.server
import os
import shutil
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from kit import wait_until

ADAPTER = """
    import toyrt
    from nngate.worker.adapter import Toolchain

    FACTS = {"package": "toyrt", "default_version": "1.0", "formats": "onnx"}

    class Adapter(Toolchain):
        def describe(self):
            return {"version": toyrt.VERSION}

        def run(self, loaded, inputs, job):
            return [toyrt.SIGN * inputs["x"]]
"""


def wheel(folder, name, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)


def toyrt(folder, version, sign=-1, says=None):
    wheel(folder, "toyrt", version, {"toyrt.py": f"VERSION = '{says or version}'\nSIGN = {sign}\n"})


class Index(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.asked.append(self.path)
        self.server.open.wait(120)
        return super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def index(project):
    """pip is set to use this index alone, and nngate has an empty cache."""
    root = project.root / "index"
    toyrt(root / "toyrt", "1.0")
    toyrt(root / "toyrt", "2.0", sign=1)
    toyrt(root / "toyrt", "3.0", says="1.0")
    for part in Path(np.__file__).parents[1].glob("numpy*"):  # The real NumPy, by reference.
        (project.root / "lent").mkdir(exist_ok=True)
        (project.root / "lent" / part.name).symlink_to(part)
    wheel(root / "numpy", "numpy", "2.0", {"numpy.pth": str(project.root / "lent")})

    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Index, directory=root)
    )
    server.asked, server.open = [], threading.Event()
    server.open.set()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = f"index-url = http://127.0.0.1:{server.server_port}\nextra-index-url =\nfind-links ="
    project.env = {k: v for k, v in project.env.items() if not k.startswith(("PIP_", "UV_"))}
    project.env |= {
        "PIP_CONFIG_FILE": str(project.write("pip.conf", f"[install]\n{settings}\n")),
        "NNGATE_CACHE_DIR": str(project.root / "cache"),
        "UV_CACHE_DIR": str(project.root / "uv-cache"),
    }
    project.write("toy.py", ADAPTER)
    project.settings("[toolchains.toy]\nadapter = 'toy.py'")
    yield server
    server.open.set()
    server.shutdown()
    server.server_close()


def check(project, *toolchains):
    return ["check", project.model("m"), *project.data(), *(f"--toolchain={t}" for t in toolchains)]


def environments(project):
    return sorted(path.name for path in project.root.glob("cache/envs/*") if path.is_dir())


def test_each_version_gets_an_environment_that_is_reused_offline(project, index):
    run = project.nngate(*check(project, "toy", "toy==2.0"))
    assert run.column("toolchain") == ["toy==1.0", "toy==2.0"]
    assert run.column("status") == ["pass", "mismatch"]
    assert "installing toyrt==2.0" in run.stderr

    index.asked.clear()
    shutil.rmtree(project.root / "uv-cache")
    shadow = project.write("shadow/toyrt.py", "raise ImportError").parent
    again = project.nngate(*check(project, "toy"), env={"PYTHONPATH": str(shadow)})
    assert (again.code, again.stderr, index.asked) == (0, "", [])


def test_the_uv_settings_of_a_project_above_the_cache_choose_no_release(project, index):
    project.write("pyproject.toml", "[tool.uv]\noverride-dependencies = ['toyrt==1.0']")
    run = project.nngate(*check(project, "toy==2.0"))
    assert (run.only["toolchain"], run.only["status"]) == ("toy==2.0", "mismatch"), run.text


def test_a_failed_install_or_a_wrong_version_is_lost(project, index):
    run = project.nngate(*check(project, "toy==9.0", "toy==3.0"))

    assert (run.column("status"), run.code) == (["lost", "lost"], 6)
    assert "toyrt==9.0 cannot be installed" in run.results[0]["detail"]
    assert "its worker imported version 1.0" in run.results[1]["detail"]
    assert [name for name in environments(project) if "9.0" in name] == []


def test_two_runs_that_race_install_once(project, index):
    index.open.clear()
    command = check(project, "toy")
    first = project.start(*command, "--out=one")
    wait_until(lambda: index.asked)
    second = project.start(*command, "--out=two")
    assert "waiting for another process" in second.stderr.readline()
    index.open.set()

    runs = [project.finish(first, "one"), project.finish(second, "two")]
    assert [(run.code, run.stderr.count("installing")) for run in runs] == [(0, 1), (0, 0)]
    assert len(environments(project)) == 1


def test_a_killed_install_is_never_taken_for_an_environment(project, index):
    index.open.clear()
    process = project.start(*check(project, "toy"))
    wait_until(lambda: index.asked)
    process.kill()
    project.finish(process)
    wait_until(lambda: not project.survivors())
    index.open.set()

    assert project.nngate(*check(project, "toy")).code == 0
    assert [name.endswith(".partial") for name in environments(project)] == [False]


def test_a_local_wheel_is_keyed_by_its_content(project, index):
    project.settings(
        "[toolchains.rc]\nadapter = 'toy.py'\ninstall = ['dist/toyrt-4.0rc1-py3-none-any.whl']"
    )
    statuses = []
    for sign in (-1, 1):
        toyrt(project.root / "dist", "4.0rc1", sign)
        result = project.nngate(*check(project, "rc")).only
        statuses.append((result["toolchain"], result["status"]))
    assert statuses == [("rc==4.0rc1", "pass"), ("rc==4.0rc1", "mismatch")]


def test_find_links_and_no_index_are_honoured(project, index):
    links = " ".join(str(project.root / "index" / name) for name in ("toyrt", "numpy", "gone"))
    run = project.nngate(*check(project, "toy"), env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": links})
    assert (run.code, index.asked) == (0, [])


def test_the_current_interpreter_serves_a_version_that_it_has(project, index):
    run = project.nngate(*check(project, "onnxruntime==1.32"))
    assert (run.code, environments(project), index.asked) == (0, [], [])


def test_a_users_own_python_may_be_a_chatty_wrapper(project):
    project.write("sdk/python", f'#!/bin/sh\necho SDK ready\nexec "{sys.executable}" "$@"\n').chmod(
        0o755
    )
    project.settings(
        "[toolchains.sdk]\nkind = 'onnxruntime'\npython = 'sdk/python'",
        "[toolchains.gone]\nkind = 'onnxruntime'\npython = 'gone/python'",
    )
    run = project.nngate(*check(project, "sdk", "gone"))
    assert [(r["toolchain"], r["status"]) for r in run.results] == [
        ("sdk==1.32.0", "pass"),
        ("gone", "lost"),
    ]


def test_doctor_says_what_exists_and_what_can_be_made(project, index):
    asked = ["doctor", "--toolchain=toy", "--toolchain=toy==9.0"]
    before = project.nngate(*asked)
    assert "onnx==1.24.0: ready, in nngate's own Python" in before.stdout
    assert "toy==1.0 fp32: can be made" in before.stdout
    assert "toy==9.0 fp32: cannot be made" in before.stdout
    assert (before.code, environments(project)) == (6, [])

    after = project.nngate(*asked, "--toolchain=toy==3.0", "--install").stdout
    assert "toy==1.0 fp32: ready" in after
    assert "toy==3.0 fp32: toy==3.0 was asked for, and its worker imported version 1.0" in after


def test_with_no_old_python_the_message_says_how_to_get_one(project, index):
    bare = {"PATH": "/nowhere", "PYENV_ROOT": "/nowhere", "UV_PYTHON_INSTALL_DIR": "/nowhere"}
    case = "--case=patterns/Conv-BatchNorm-Relu/3x3"
    run = project.nngate(
        "run", case, "--framework=tensorflow==1.15.5", "--toolchain=openvino", env=bare
    )
    assert (run.only["status"], run.code) == ("lost", 6)
    assert (
        "it needs Python 3.7, and none was found: get one with `pyenv install 3.7`"
        in run.only["detail"]
    )


def test_prune_removes_only_what_is_ours_and_old_or_unfinished(project, index):
    project.nngate(*check(project, "toy", "toy==2.0"))
    recent, old = environments(project)
    os.utime(project.root / "cache/envs" / old, (0, 0))
    project.write("cache/envs/killed.partial/file", "")
    os.utime(project.write("cache/models/mine/resnet.onnx", "mine").parent, (0, 0))
    assert f"envs/{old}" in project.nngate("cache", "list").stdout

    assert project.nngate("cache", "prune").code == 0
    assert environments(project) == [recent]
    assert project.nngate("cache", "prune", "--all").stdout.splitlines()[-1].startswith("0 B in ")
    assert (environments(project), (project.root / "cache/models/mine/resnet.onnx").exists()) == (
        [],
        True,
    )
