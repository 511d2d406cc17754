"""A serial console through a real pseudo-terminal and a real socket."""

import os
import socket
import time
import tty
from contextlib import ExitStack

import pytest

from kit import cases, wait_until
from scripts import SCRIPTED, scripted
from sshd import SSHD, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]


@pytest.fixture(params=["terminal", "socket"])
def console(request):
    """Its name in the settings, and a function that prints on it."""
    with ExitStack() as stack:
        if request.param == "terminal":
            ours, theirs = os.openpty()
            stack.callback(os.close, ours), stack.callback(os.close, theirs)
            tty.setraw(theirs)
            yield os.ttyname(theirs), lambda text: os.write(ours, text)
            return
        listener, clients = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []

        def send(text):
            clients[:] = clients or [stack.enter_context(listener.accept()[0])]
            clients[0].sendall(text)

        yield f"socket://127.0.0.1:{listener.getsockname()[1]}", send


def test_its_lines_stay_with_their_test_and_tell_a_panic(project, tmp_path, console):
    name, send = console
    script = "touch $1; until [ -e go-$1 ]; do sleep 0.05; done"
    with serving(tmp_path) as sshd:
        scripted(project, script, sshd.table(project, console=name, boot_timeout=1))
        started = project.start("run", *cases("abs", "relu"), "--target=board", SCRIPTED)
        wait_until((project.root / "Abs").exists)
        send(b"[ 9.1] usb 1-1: reset \xff\r\n")
        time.sleep(1)  # For the line to arrive.
        project.write("go-Abs", "")
        wait_until((project.root / "Relu").exists)
        send(b"[ 9.9] Kernel panic - not syncing: Asynchronous SError Interrupt\r\n")
        sshd.pull_the_plug()
        run = project.finish(started)

    assert (run["abs"]["status"], run["relu"]["status"]) == ("pass", "crash"), run.text
    assert "usb 1-1: reset" in str(run["abs"]["console"])
    assert "usb 1-1" not in str(run["relu"]["console"])
    assert run["relu"]["signature"]["cause"] == "panic"
    assert "SError" in (run.folder / run["relu"]["evidence"] / "kernel.log").read_text()
