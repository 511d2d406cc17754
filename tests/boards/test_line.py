"""Tests that take turns on one board."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from hashlib import sha256

from nngate.boards.line import Line
from nngate.worker.adapter import Toolchain
from nngate.worker.stages import Stages


def test_one_that_stepped_aside_waits_for_the_next_before_it_tries_again(tmp_path):
    line, mine, theirs = Line(tmp_path / "line"), ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(mine.enter_context, line.joined()).result()
        second.submit(theirs.enter_context, line.joined()).result()
        assert not second.submit(lambda: line.is_my_turn).result()

        first.submit(line.step_aside).result()
        assert (second.submit(lambda: line.is_my_turn).result(), len(line)) == (True, 2)

        again = first.submit(line.wait_for_my_turn)
        waited = not wait([again], timeout=0.2).done
        second.submit(theirs.close).result()
        again.result(timeout=30)
        assert (waited, line.is_busy) == (True, True)
        first.submit(mine.close).result()
    assert (len(line), line.is_busy) == (0, False)


def test_an_artifact_finds_no_file_of_the_one_before(tmp_path):
    stages = Stages(Toolchain.__new__(Toolchain))
    for folder, names in enumerate([["a", "b"], ["a"], ["c", "in/d"], ["e"]]):
        files, sums = dict.fromkeys(names, b"1"), dict.fromkeys(names, sha256(b"1").hexdigest())
        stages.unpack(str(tmp_path / str(folder)), files, sums)
        found = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
        assert found == {f"{folder}/{name}" for name in names}
