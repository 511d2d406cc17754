"""Pools of real sshd servers."""

import re
from contextlib import ExitStack

import pytest

from kit import FAULTY, wait_until
from scripts import SCRIPTED, scripted
from sshd import SSHD, pool_table, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
RUN = ["run", "--case=spec/test_clip_*", "--target=rack", "--no-backtrace"]
ONE = ["run", "--case=spec/test_relu", "--target=rack", "--no-backtrace", SCRIPTED]


@pytest.fixture
def servers(tmp_path):
    with ExitStack() as stack:
        for name in "ab":
            (tmp_path / name).mkdir()
        yield {name: stack.enter_context(serving(tmp_path / name)) for name in "ab"}


def rack(project, servers, **keys):
    """A script finds its member's name in MEMBER."""
    tables = (f"{s.table(project, n, **keys)}env.MEMBER = '{n}'" for n, s in servers.items())
    return [pool_table(*servers), *tables]


@pytest.mark.parametrize("workers", [0, 2])
def test_two_members_share_a_run_and_one_baseline(project, servers, workers):
    scripted(project, "sleep 0.02", *rack(project, servers))
    run = project.nngate(*RUN, SCRIPTED, "-n", workers)

    assert (run.code, set(run.column("target"))) == (0, {"rack"}), run.text
    assert set(run.column("board")) == {"a", "b"}
    assert len(set(run.column("id"))) == len(run.results) > 15
    assert project.nngate("accept", "nngate-results").stdout.count("rack") == 1
    assert not [*(project.root / "a").iterdir(), *(project.root / "b").iterdir()]


def test_the_work_of_a_member_that_dies_moves_to_the_other(project, servers):
    script = "[ $MEMBER = b ] && touch begun && sleep 60; until [ -e begun ]; do sleep 0.1; done"
    scripted(project, script, *rack(project, servers, boot_timeout=1))
    started = project.start(*RUN, SCRIPTED)
    wait_until((project.root / "begun").exists)
    servers["b"].pull_the_plug()
    run = project.finish(started)

    assert (run.code, set(run.column("status"))) == (0, {"pass"}), run.text
    assert set(run.column("board")) == {"a"}
    assert "the board b is out of use" in run.stdout


def test_a_rack_without_a_living_member_is_lost(project, servers):
    scripted(project, "", *rack(project, servers))
    for server in servers.values():
        server.pull_the_plug()
    run = project.nngate(*ONE)

    assert (run.code, run.only["status"]) == (6, "lost"), run.text


@pytest.mark.parametrize("fault", ["wrong", "segv"])
def test_a_member_that_alone_fails_is_named_and_left_out(project, servers, fault):
    scripted(project, f"[ $MEMBER = b ] && echo {fault}", *rack(project, servers))
    run = project.nngate(*RUN, SCRIPTED)

    assert (run.code, set(run.column("status"))) == (0, {"pass"}), run.text
    assert set(run.column("board")) == {"a"}
    assert "b is out of use: it is suspect, and not the toolchain" in run.stdout
    assert "it is suspect" in (run.folder / "summary.md").read_text()
    moved = [result for result in run.results if result["suspect"] == "b"]
    assert (run.folder / moved[0]["evidence"] / "worker.log").exists()


def test_a_failure_on_both_members_is_the_toolchains(project, servers):
    scripted(project, "echo wrong", *rack(project, servers))
    run = project.nngate(*ONE)

    assert (run.code, run.only["verdict"], run.only["suspect"]) == (1, "new", None), run.text
    assert "so no board is to blame" in run.only["notes"][-1]
    project.nngate("triage", "nngate-results", "--out=tickets")
    ticket = next(project.root.glob("tickets/*/ticket.md")).read_text()
    assert re.search(rf"^- Board: {run.only['board']}, [^{{]*Linux .*\n- Host", ticket, re.M), (
        ticket
    )


def test_a_failure_that_comes_and_goes_on_every_member_stays_the_toolchains(project, servers):
    """The member that did not begin is right in its first three tests."""
    script = """
        [ -e first ] || echo $MEMBER >first
        echo >>runs-$MEMBER
        [ $MEMBER = $(cat first) ] || [ $(wc -l <runs-$MEMBER) -gt 15 ] && echo wrong
    """
    scripted(project, script, *rack(project, servers))
    run = project.nngate(*ONE)

    assert (run.code, run.only["status"], run.only["suspect"]) == (1, "mismatch", None), run.text
    assert "out of use" not in run.text


def test_members_with_other_runtimes_are_refused(project, servers):
    project.settings(FAULTY, *rack(project, servers), "env.FAULTY_VERSION = '2.0'")
    run = project.nngate(*RUN, "--toolchain=faulty")

    assert run.code == 4, run.text
    assert (
        "the members of rack are not alike: the runtime of a is 1.0, and that of b 2.0" in run.text
    )


def test_a_latency_run_keeps_to_one_member(project, servers):
    project.settings(*rack(project, servers))
    chosen = ["--case=*streaming-gru*", "--case=*vit*", "--measure-only"]
    run = project.nngate("run", "latency", *chosen, "--target=rack")

    assert (len(run.results), len(set(run.column("board")))) == (2, 1), run.text


def test_a_second_run_gets_a_member_before_the_first_has_ended(project, servers, new_workspace):
    tables, other = rack(project, servers), new_workspace()
    scripted(project, "touch begun-$MEMBER; [ -e go ] || sleep 0.3", *tables)
    long = project.start("run", "--case=spec/test_reduce_[lm]*", "--target=rack", SCRIPTED)
    wait_until(lambda: len(list(project.root.glob("begun-*"))) == 2)
    scripted(other, "", *tables)
    short = other.nngate(*ONE)
    was_running = long.poll() is None
    project.write("go", "")

    assert (short.code, was_running) == (0, True), short.text
    assert "lost" not in project.finish(long).column("status")
