import json

import pytest

from kit import cases

pytestmark = pytest.mark.slow
SELECTION = ["--case", "spec/test_sub*"]


def shard(project, part, *more, **how):
    out = f"part-{part[0]}"
    arguments = ["run", "--toolchain=faulty", "--no-backtrace", *(more or SELECTION)]
    return project.finish(project.start(*arguments, f"--shard={part}", f"--out={out}", **how), out)


def merged(project, *runs):
    return project.finish(project.start("report", *runs, "--out=whole"), "whole")


def test_shards_are_even_and_merge_only_when_all_are_there(project):
    parts = [shard(project, f"{n}/3").column("case") for n in (1, 2, 3)]
    every = project.nngate("list", *SELECTION).stdout.split()
    assert sorted(case for part in parts for case in part) == every
    assert max(map(len, parts)) - min(map(len, parts)) <= 1

    whole = merged(project, "part-1", "part-2", "part-3")
    assert (whole.code, len(whole.results)) == (0, len(every))
    assert project.nngate("accept", "whole").code == 0

    short = merged(project, "part-1", "part-1", "part-3")
    assert (short.code, short.about["exit_code"]) == (6, 6)
    assert f"shard 2/3 is missing, so {len(parts[1])} of {len(every)} tests" in short.stdout
    assert "shard 2/3" in (short.folder / "junit.xml").read_text()
    assert project.finish(project.start("report", "whole", "--out=again"), "again").code == 6

    shard(project, "2/3", "--case", "spec/test_add*")
    assert merged(project, "part-1", "part-2", "part-3").code == 6


def test_a_killed_or_failed_part_is_not_merged_away(project):
    one = shard(project, "1/1", *cases("abs", "neg"))
    (one.folder).rename(project.root / "green")
    shard(project, "1/1", *cases("abs", "neg"), faults={"neg": "segv"})

    whole = merged(project, "part-1", "green")
    assert (whole.code, whole["neg"]["status"]) == (1, "crash")
    assert (whole.folder / whole["neg"]["evidence"] / "model.onnx").exists()
    assert "overwritten" in merged(project, "whole").refusal()

    about = project.root / "green/run.json"
    about.write_text(json.dumps({**json.loads(about.read_text()), "finished": False}))
    with (project.root / "green/results.jsonl").open("a") as lines:
        lines.write('{"format": 1, "id')
    assert merged(project, "green").code == 6
