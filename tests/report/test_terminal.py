from nngate.report.terminal import table


def test_a_table_lines_up_where_characters_are_wide():
    assert list(table([["模型", "1"], ["model", "毫秒"]])) == ["模型      1", "model  毫秒"]
