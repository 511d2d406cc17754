"""The manual's commands, and the examples.

A `console` block is run: each `$` line in a shell, in a folder that starts empty for each page. The
lines below a command have to appear in its output, where … stands for anything, and it has to exit
with the code that they show, or else 0. A block that begins with `# In FILE` is saved first.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer.main
import yaml

import nngate
from kit import CHECKOUT
from nngate.cli import app

pytestmark = pytest.mark.slow
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [*CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/*.md")]
}
EXAMPLES = CHECKOUT / "examples"


def shell(project, command, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return project.nngate("-c", command, program=["sh"], env={"PATH": path, **env})


@pytest.mark.parametrize(
    "page", sorted(name for name, text in PAGES.items() if "```console" in text)
)
def test_the_commands_do_what_the_page_shows(project, page):
    (project.root / "nngate.toml").unlink()
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL):
        if saved := re.match(r"# In (\S+)", block):
            project.write(saved[1], block)
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:] if kind == "console" else ():
            command, *shown = step.replace("\\\n", "").splitlines()
            run, code = shell(project, command), re.search(r"\(exit (\d)\)", step)
            assert run.code == int(code[1] if code else 0), f"{command}\n{run.text}"
            for line in shown:
                pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
                assert re.search(pattern, " ".join(run.text.split())), f"{line}\n{run.text}"


def test_every_other_command_has_only_real_options_and_every_name_and_link_is_there():
    top = typer.main.get_command(app)
    for page, text in PAGES.items():
        for line in re.findall(r"^    nngate (.*)", text.replace("\\\n", ""), re.MULTILINE):
            command, words = top, shlex.split(line, comments=True)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("nngate", words)
        home = CHECKOUT / ("" if page.startswith("README") else "docs")
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = home / (file or page)
            assert target.exists(), f"{page}: {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, f"{page}: {file}#{anchor}"
    assert [name for name in nngate.__all__ if f"`{name}`" not in PAGES["api.md"]] == []
    assert [name for name in top.commands if f"`nngate {name}" not in PAGES["commands.md"]] == []


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_pipelines_commands_gate_and_miss_no_shard(project, service):
    pipeline = yaml.safe_load((EXAMPLES / f"ci/{service}.yml").read_text())
    jobs = pipeline.get("jobs", pipeline)

    def job(name, part=""):
        steps = jobs[name].get("script") or [step.get("run", "") for step in jobs[name]["steps"]]
        script = " && ".join(f"{{ {step}; }}" for step in steps if "nngate" in step)
        told = {"PART": part, "CI_NODE_INDEX": part, "CI_NODE_TOTAL": "2"}
        return shell(project, script, GITHUB_STEP_SUMMARY="summary", **told).code

    project.write("nngate.toml", "builtin = false\n[[matrix]]\ntoolchain = 'onnxruntime'")
    for name in ("a", "b"):
        project.write("fixtures/README", "")
        project.model(f"fixtures/{name}")
    shell(project, "nngate run && nngate accept nngate-results")
    assert [job("shard", "1"), job("gate"), job("shard", "2"), job("gate")] == [0, 6, 0, 0]


def test_the_iree_adapter_works_as_a_package(project, tmp_path):
    source = shutil.copytree(EXAMPLES / "iree", tmp_path / "source")
    assert len((source / "nngate_iree.py").read_text().splitlines()) < 100
    assert (
        shell(project, f"pip install -q --no-deps --target '{tmp_path}/site' '{source}'").code == 0
    )

    names = ["ops/Conv/3x3", "spec/test_split_equal_parts_1d_opset18", "spec/test_adam"]
    words = ["run", "--toolchain=iree", *(f"--case={name}" for name in names)]
    run = project.nngate(*words, env={"PYTHONPATH": str(tmp_path / "site")})
    assert [run[name]["status"] for name in names] == ["pass", "pass", "unsupported"]
    assert run["adam"]["signature"]["cause"] == "Adam"

    # Its own format. A budget that nothing meets makes nngate keep the artifact and its data.
    project.write(
        "golden/budgets.toml",
        "[[budget]]\ncase='ops/*'\ntoolchain='iree'\nmetrics.artifact_bytes=1",
    )
    run = project.nngate(*words[:3], env={"PYTHONPATH": str(tmp_path / "site")})
    kept = shutil.move(run.folder / run.only["evidence"], tmp_path / "kept")
    data = [f"--{role}={kept / role}.npz" for role in ("inputs", "expected")]
    run = project.nngate(
        "check", kept / "artifact.vmfb", *data, env={"PYTHONPATH": str(tmp_path / "site")}
    )
    assert (run.only["status"], run.only["options"]["format"]) == ("pass", "vmfb")
