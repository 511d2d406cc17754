"""dropbear closes a channel that has no command yet, whenever another of its commands ends."""

import shutil
import threading
import time
from contextlib import closing

import paramiko
import pytest

from nngate.boards.board import Board
from nngate.config.targets import Target, TargetTable

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("qemu-system-aarch64"), reason="no QEMU"),
    pytest.mark.xdist_group("dropbear"),
]


@pytest.fixture(scope="module")
def board(new_workspace):
    project = new_workspace()
    target = Target("board", TargetTable(kind="emulated", memory="400M"), project.root)
    with pytest.MonkeyPatch.context() as patch, closing(Board(target, project.root)) as made:
        patch.setenv("NNGATE_CACHE_DIR", str(project.cache))
        yield made


@pytest.mark.parametrize("crossing", [False, True], ids=["closed before", "closed meanwhile"])
def test_a_command_runs_once_and_the_link_holds(board, monkeypatch, crossing):
    connection = board.with_connection(lambda: board.connection)
    request, file = paramiko.Channel.exec_command, connection.work / f"runs-{crossing}"
    neighbour = connection.call("cat", len)

    def after_the_neighbour_has_ended(channel, command):
        monkeypatch.undo()
        if crossing:  # The news of the closing is held up, as on a slow link.
            channel.lock.acquire()
            threading.Timer(2, channel.lock.release).start()
        neighbour.end_input()
        time.sleep(1)
        request(channel, command)

    monkeypatch.setattr(paramiko.Channel, "exec_command", after_the_neighbour_has_ended)
    with closing(neighbour), closing(connection.call(f"echo ran >>{file}", len)) as call:
        while not call.drained:
            call.pump()

    assert connection.get(file) == b"ran\n"


def test_commands_in_quick_succession_keep_the_link(board):
    connection = board.with_connection(lambda: board.connection)
    sent = [b"\n%d\n" % number for number in range(40)]

    def back(data):
        connection.put(data, connection.work / "file")
        return connection.get(connection.work / "file")

    assert list(map(back, sent)) == sent
