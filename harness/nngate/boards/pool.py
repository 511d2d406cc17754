"""Like boards that share a run's tests, and that other runs may want too."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from nngate.boards.board import Board
from nngate.boards.link import GLANCE
from nngate.config.targets import Target
from nngate.errors import Lost
from nngate.processes import baton
from nngate.processes.process import clock

_TURN_SECONDS = 20  # How long a run keeps its last board from a run that has none.
_AWAY_SECONDS = 4  # A run that waits asks for the lease once a second.
_GRACE_SECONDS = 10  # How long the first member waits for the others to answer.
_CHECK_SECONDS = 0.2


class Pool:
    """A thread for each member takes its lease, and gives it up where that is fair."""

    def __init__(self, target: Target, members: Sequence[Board], shared: Path) -> None:
        self.name, self.members, self._wait = target.name, members, target.table.lease_wait
        self._shared, self._ready = shared, set[Board]()
        self._lock, self._started = threading.RLock(), False
        self._only: Board | None = None

    def settled(self) -> list[Board]:
        """The members that this run has, once each has answered. Raises Lost if it gets none."""
        self.free_member()
        deadline = clock().now() + _GRACE_SECONDS
        while any(not b.standing.waits_for for b in self._pending()) and clock().now() < deadline:
            time.sleep(GLANCE)
        return self._usable()

    def one(self) -> Board:
        """One member, for work that must stay on it. If that is all the work, the others go."""
        if self._started:
            return self._only or self.free_member(first=True)
        self._only = self.free_member(first=True)
        for board in (board for board in self.members if board is not self._only):
            board.close()
        return self._only

    def free_member(self, but: Collection[Board] = (), *, first: bool = False) -> Board:
        """The member with the least work, or else the `first`. Raises Lost if there is none."""
        self._start()
        deadline = clock().now() + self._wait
        while not (usable := [board for board in self._usable() if board not in but]):
            pending = [board for board in self._pending() if board not in but]
            if not pending and not any(board not in but for board in self._usable()):
                whys = "; ".join(filter(None, (board.why_out_of_use for board in self.members)))
                raise Lost(f"no board of {self.name} is left: {whys or 'the run is over'}")
            holders = [board.standing.waits_for for board in pending]
            if pending and all(holders) and clock().now() > deadline:
                raise Lost(f"{self.name} is leased to {holders[0]}: see the key `lease_wait`")
            with baton.put_down():
                time.sleep(GLANCE)
        return usable[0] if first else min(usable, key=lambda b: (len(b.line), b.line.is_busy))

    def has_other_than(self, boards: Collection[Board]) -> bool:
        """Whether another member is this run's, or may be as soon as it answers."""
        coming = (board for board in self._pending() if not board.standing.waits_for)
        return any(board not in boards for board in (*self._usable(), *coming))

    def _usable(self) -> list[Board]:
        return [board for board in self.members if board in self._ready and _lives(board)]

    def _pending(self) -> Iterator[Board]:
        return (board for board in self.members if board not in self._ready and _lives(board))

    def _start(self) -> None:
        with self._lock:
            for board in () if self._started else self.members:
                threading.Thread(target=self._keep, args=[board], daemon=True).start()
            self._started = True

    def _keep(self, board: Board) -> None:
        with suppress(Lost, OSError):  # The run's folder is gone once it is over.
            while _lives(board):
                if self._is_given_up(board):
                    self._leave(board)
                elif board not in self._ready:
                    self._join(board)
                elif self._should_give_up(board):
                    continue
                board.standing.boards_held = len(self._usable())
                time.sleep(_CHECK_SECONDS)
            self._leave(board)
        if _lives(board):
            with suppress(Exception):
                board.retire("its link keeps breaking")

    def _join(self, board: Board) -> None:
        board.standing.patient = True
        board.with_connection(lambda: None)
        board.standing.patient = False
        self._ready.add(board)
        for each in self.members:
            each.standing.boards_held = len(self._usable())

    def _leave(self, board: Board) -> None:
        """Let the tests that are in line finish first."""
        board.standing.waits_for = "another run"
        self._ready.discard(board)
        for each in self.members:
            each.standing.boards_held = len(self._usable())
        time.sleep(_CHECK_SECONDS)
        while len(board.line) and not board.standing.closed:
            self._given_up(board).touch()
            time.sleep(GLANCE)
        if board.lease and not board.standing.closed:
            board.let_go()
            self._given_up(board).touch()

    def _should_give_up(self, board: Board) -> bool:
        """Give the board up if that makes the shares more even, or if it is the other's turn."""
        lease = board.lease
        if lease is None or (theirs := lease.rival_holds) is None or board is self._only:
            return False
        with self._lock, FileLock(self._shared / f"pool-{self.name}.lock"):
            kept = [each for each in self._usable() if not self._is_given_up(each)]
            handed = sum(map(self._is_given_up, self.members))  # The other may not count them yet.
            their_turn = not (theirs or handed) and clock().now() - lease.since > _TURN_SECONDS
            fair = len(kept) > max(theirs, handed) + 1 or their_turn
            if fair:
                self._given_up(board).touch()
            return fair

    def _given_up(self, board: Board) -> Path:
        """A file that tells all processes of the run to keep away from the board for a while."""
        return self._shared / f"given-up-{board.name}"

    def _is_given_up(self, board: Board) -> bool:
        file = self._given_up(board)
        return file.exists() and time.time() - file.stat().st_mtime < _AWAY_SECONDS


def _lives(board: Board) -> bool:
    return not (board.standing.closed or board.why_out_of_use)
