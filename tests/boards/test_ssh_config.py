"""OpenSSH's own reading of ~/.ssh/config and known_hosts, and wrong settings, on a real sshd."""

import getpass
import json
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from contextlib import closing

import paramiko
import pytest

from kit import cases, wait_until
from nngate.boards.link import Misconfigured
from nngate.boards.ssh import config
from nngate.boards.ssh.link import SshLink
from nngate.config.targets import Target, TargetTable
from sshd import SSHD, new_key, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
ME = getpass.getuser()
RELAY = """
import os, select, socket, sys
way = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while data := os.read(ready := select.select([0, way.fileno()], [], [])[0][0], 65536):
    os.write(1, data) if ready else way.sendall(data)
"""


@pytest.fixture
def sshd(tmp_path):
    folder = tmp_path / "sshd"
    folder.mkdir()
    with serving(folder) as server:
        yield server


@pytest.fixture
def home(tmp_path, monkeypatch, sshd):
    """Writes ~/.ssh/config, whose last block lets every host in to the test's server."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()

    def write(text, key=f"IdentityFile {sshd.folder}/client"):
        config.hop.cache_clear()
        known = f"UserKnownHostsFile {sshd.folder}/known_hosts"
        rest = f"Host *\n HostName 127.0.0.1\n Port {sshd.port}\n {key}\n {known}\n"
        (tmp_path / ".ssh/config").write_text(f"{text}\n{rest}")

    yield write
    config.hop.cache_clear()


def whoami(root, **keys):
    target = Target("board", TargetTable(kind="ssh", host="lab", **keys), root)
    with closing(SshLink(target, reached_before=False)) as link:
        channel, said = link.open("whoami"), b""
        while (piece := channel.read(1)) is not None:
            said += piece[0]
        return said.decode().strip()


def test_an_include_stays_under_its_host_and_the_outer_block_goes_on(home, tmp_path):
    (tmp_path / "theirs").write_text("Host *\n User nobody\n")
    (tmp_path / "ours").write_text("Host another\n User nobody\n")
    home(f"Host other\n Include {tmp_path}/theirs\nHost lab\n Include={tmp_path}/ours\n User me")
    assert config.hop("lab").user == "me"


def test_comments_and_tokens_are_read_as_openssh_reads_them(home, tmp_path, sshd):
    shutil.copy(sshd.folder / "client", tmp_path / f"key-{sshd.port}")
    shutil.move(sshd.folder / "known_hosts", tmp_path / "known-127.0.0.1")
    lines = f"HostName 127.0.0.1 # the rack\n User {ME} # me\n UserKnownHostsFile ~/known-%h"
    home(f"Host lab\n {lines.replace('~', str(tmp_path))}", key="IdentityFile ~/key-%p")
    assert whoami(tmp_path) == ME

    home("Match nonsense lab\n User nobody")
    with pytest.raises(Misconfigured, match="ssh refuses its settings"):
        whoami(tmp_path)


def test_the_first_proxy_wins_and_gets_the_tables_port(home, tmp_path, sshd):
    (tmp_path / "relay.py").write_text(RELAY)
    command = f"ProxyCommand tee {tmp_path}/used-%p | {sys.executable} {tmp_path}/relay.py %p"
    home(f"Host lab\n Port 1\n {command}\n ProxyJump unused")
    assert whoami(tmp_path, port=sshd.port) == ME
    assert (tmp_path / f"used-{sshd.port}").exists()

    home("Host lab\n ProxyCommand none\n ProxyJump unused")
    assert config.hop("lab").jumps == ""


def test_a_jump_may_be_a_url(home, tmp_path, sshd):
    home(f"Host lab\n ProxyJump ssh://{ME}@jump:{sshd.port}\nHost jump\n HostName 127.0.0.1")
    assert whoami(tmp_path) == ME
    assert (sshd.folder / "log").read_text().count("Accepted publickey") == 2


def test_an_agents_other_keys_do_not_use_up_the_tries(home, tmp_path_factory, tmp_path, sshd):
    door = tmp_path_factory.mktemp("a") / "s"
    keys = [tmp_path / f"other{number}" for number in range(8)]
    list(map(new_key, keys))
    with subprocess.Popen(["ssh-agent", "-D", "-a", door], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(door.exists)
            adding = ["ssh-add", "-q", *keys, sshd.folder / "client"]
            subprocess.run(adding, env={"SSH_AUTH_SOCK": door, "PATH": "/usr/bin"}, check=True)
            (sshd.folder / "client").unlink()  # Only the agent can sign.
            home(f"IdentitiesOnly yes\nIdentityAgent {door}")
            assert whoami(tmp_path) == ME
        finally:
            agent.terminate()
    assert "Too many" not in (sshd.folder / "log").read_text()


def test_certificates_let_the_user_in_and_vouch_for_the_host(home, tmp_path):
    folder, authority = tmp_path / "certified", new_key(tmp_path / "ca")
    folder.mkdir()
    new_key(tmp_path / "user"), new_key(tmp_path / "server")
    for file, flags in (("user", ["-n", ME]), ("server", ["-h", "-n", "127.0.0.1"])):
        signing = ["ssh-keygen", "-q", "-s", "ca", "-I", file, *flags, f"{file}.pub"]
        subprocess.run(signing, cwd=tmp_path, check=True)
    shutil.move(tmp_path / "user-cert.pub", tmp_path / "pass")
    (tmp_path / "known").write_text(f"@cert-authority * {authority}")
    own = "HostKey {0}/server\nHostCertificate {0}/server-cert.pub\nTrustedUserCAKeys {0}/ca.pub\n"
    with serving(folder, settings=own.format(tmp_path)) as server:
        home(f"UserKnownHostsFile {tmp_path}/known\nCertificateFile ~/pass", "IdentityFile ~/user")
        assert whoami(tmp_path, port=server.port) == ME


def test_a_host_is_known_by_a_pattern_and_in_any_case(home, tmp_path, sshd):
    key = (sshd.folder / "host.pub").read_text()
    (sshd.folder / "known_hosts").write_text(f"[local*]:{sshd.port} {key}")
    home("Host lab\n HostName LocalHost")
    assert whoami(tmp_path) == ME


def test_a_board_that_asks_for_nothing_lets_it_in(home, tmp_path, sshd):
    """A system's sshd would need an account without a password, so paramiko's server is asked."""
    tried = []

    class Door(paramiko.ServerInterface):
        def check_auth_none(self, username):
            tried.append(username)
            return paramiko.AUTH_SUCCESSFUL

    def serve(listener):
        transport = paramiko.Transport(listener.accept()[0])
        transport.add_server_key(paramiko.Ed25519Key.from_private_key_file(sshd.folder / "host"))
        transport.start_server(server=Door())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        key = (sshd.folder / "host.pub").read_text()
        (sshd.folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {key}")
        home("", key="")
        target = Target("board", TargetTable(kind="ssh", host="lab", port=port), tmp_path)
        SshLink(target, reached_before=False).close()
    assert tried == [ME]


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"user": "no-such-user"}, "does not let no-such-user in"),
        ({"key": "missing"}, "does not exist"),
        ({"host": "a..b"}, "the name a..b is not known"),  # It is refused before any look-up.
        ({"console": "/dev/no-such-port"}, "its console cannot be opened"),
    ],
)
def test_a_wrong_setting_is_a_settings_error_and_resets_nothing(project, sshd, wrong, said):
    project.settings(sshd.table(project, reset=["touch", "was-reset"], boot_timeout=1, **wrong))
    run = project.nngate("run", *cases("relu"), "--target=board")

    assert (run.code, said in run.text) == (4, True), run.text
    assert not (project.root / "was-reset").exists()


def test_doctors_archive_has_what_a_helper_needs_and_no_secret(project, sshd):
    table = sshd.table(project, python="no-python", reset=["curl", "http://a:pdu-word@pdu/3"])
    project.settings(table, "env.LICENCE = 'licence-word'")
    run = project.nngate(
        "doctor", "--target=board", "--archive=help.zip", env={"CI_TOKEN": "token-word"}
    )

    with zipfile.ZipFile(project.root / "help.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    (about,) = json.loads(files["doctor.json"])["boards"]
    assert (run.code, about["settings"]["env"]) == (6, ["LICENCE"])
    assert about["survey"]["kernel"].split()[1] in files["board/system.txt"]
    assert "advice: put Python 3.7 or later" in files["doctor.txt"]
    secrets = ("pdu-word", "licence-word", "token-word", "PRIVATE KEY")
    assert [word for word in secrets if word in "".join(files.values())] == []

    project.write("mine.zip", "notes")
    again = project.nngate("doctor", "--target=board", "--archive=mine.zip")
    assert "is no archive of nngate doctor" in again.refusal()
