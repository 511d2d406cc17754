"""Which words of a message make its cause."""

import pytest

from nngate.wording import gist


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("node Conv_12 at 0x7ffe3a: 12 ms", "node Conv_7 at 0xdeadbeef: 1.5 s", True),
        ("no tensor 'a' in shape=[1,2]", 'no tensor "b.c" in shape=[1,2,3]', True),
        ("cannot open a.onnx in tmpx_k9", "cannot open net.bin in tmpabcd", True),
        ("job 3f2a9c-77e1 died", "job c0ffee42-ab12 died", True),
        ("第3层权重损坏", "第12层权重损坏", True),
        ("第3层权重损坏", "第3层无法调度", False),
        ("failed: 'no schedule found'", "failed: 'weights are corrupt'", False),
        ("it can't tile, and won't go on", "it can't load, and won't go on", False),
        ("Conv2D failed", "MaxPool3D failed", False),
    ],
)
def test_names_paths_and_figures_are_no_part_of_a_cause(one, other, same):
    assert (gist(one) == gist(other)) == same
