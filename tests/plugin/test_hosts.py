"""xdist over a real sshd on loopback."""

import getpass
import shutil
import sys

import pytest

from kit import FAULTY, cases
from sshd import SSHD, free_port, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="needs sshd")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sshd")) as running:
        yield running


def host(project, server, python=sys.executable, port=None):
    config = project.write(
        "ssh_config",
        f"""
        Host there
            HostName 127.0.0.1
            Port {port or server.port}
            User {getpass.getuser()}
            IdentityFile {server.folder}/client
            UserKnownHostsFile {server.folder}/known_hosts
            BatchMode yes
        """,
    )
    return f"ssh=there//ssh_config={config}//python={python}//env:NNGATE_CACHE_DIR={project.cache}"


def test_results_and_evidence_come_home(project, server, tmp_path):
    project.settings(FAULTY + """options.env.FAULTS = '{"test_neg": "segv"}'""")
    copy = shutil.copytree(project.root, tmp_path / "another place")
    spec = f"2*{host(project, server)}//chdir={copy}"
    run = project.faulty(*cases("abs", "neg", "relu", "exp"), "--tx", spec)

    assert (run.code, sorted(run.column("status"))) == (1, ["crash", *["pass"] * 3]), run.text
    assert all(run.column("host"))
    assert (run.folder / run["neg"]["evidence"] / "inputs.npz").stat().st_size
    assert [path.name for path in copy.iterdir()] == ["nngate.toml"]

    both = project.faulty("--case=spec/test_sub*", "-n", "1", "--tx", host(project, server))
    assert (both.code, len(set(both.column("host")))) == (0, 2), both.text

    project.write("golden/baselines/notes", "newer")
    stale = project.faulty(*cases("abs"), "--tx", spec)
    assert (stale.code, "its golden must be the same" in stale.text) == (4, True)


def test_a_host_that_cannot_serve_is_named_at_once(project, server, tmp_path):
    project.nngate("-m", "venv", "--without-pip", tmp_path / "bare", program=[sys.executable])
    for spec, words in (
        (host(project, server, python=tmp_path / "bare/bin/python"), "No module named 'nngate'"),
        (host(project, server, python="/no/python"), "no such Python"),
    ):
        run = project.faulty(*cases("abs"), "--tx", spec)
        assert (run.code, words in run.text) == (4, True), run.text
    run = project.faulty(*cases("abs"), "--tx", host(project, server, port=free_port()))
    assert (run.code, run.about["finished"]) == (4, False), run.text
