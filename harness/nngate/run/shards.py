"""Splits a suite among the jobs of a CI matrix."""

import hashlib
from collections.abc import Sequence

from nngate.cases.planned import Test


def part_of(tests: Sequence[Test], suite: str, part: int, parts: int) -> list[Test]:
    """The tests of one shard. Shards are counted from 1.

    The tests of one built model stay together, so that it is built once. Each model goes where its
    hash says unless that part is full, so the parts differ by one model at most, and a new case
    moves few others.
    """
    if parts == 1:
        return list(tests)
    builds = sorted({_build(test) for test in tests})
    least, extra = divmod(len(builds), parts)
    room = [least + ((n - _hash(suite)) % parts < extra) for n in range(parts)]
    homes = {}
    for fixed in (True, False):
        for build in builds:
            place = build % parts if fixed else room.index(max(room))
            if room[place] and build not in homes:
                homes[build] = place
                room[place] -= 1
    return [test for test in tests if homes[_build(test)] == part - 1]


def _build(test: Test) -> int:
    # No version, so that a case keeps its part from release to release.
    return _hash(f"{test.case.id} {test.cell.framework.name} {test.opset} {test.batch}")


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
