"""The dense benchmark runs end to end, and rejects wrong answers."""

import pytest

from benchmarks import dense


def test_every_operation_gets_a_row(capsys):
    dense.main(["--side", "8", "--seconds", "0.001"])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if "`" in line]
    assert [row[0].strip(" `") for row in rows] == [each.msparse for each in dense.OPERATIONS]
    assert all(float(row[2]) > 0 for row in rows)


def test_a_wrong_result_is_not_timed():
    with pytest.raises(AssertionError, match="ones_like"):
        dense.seconds_per_call(dense.Operation("ms.ones_like(x)", "x"), 4, 0.001)
