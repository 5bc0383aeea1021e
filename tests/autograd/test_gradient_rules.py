"""Every gradient rule agrees with finite differences."""

import importlib
from pathlib import Path

import pytest
from support.gradients import assert_gradients_match_finite_differences

from msparse._core.autograd import backward, graph

MODULES = sorted(path.stem for path in Path(__file__).parent.glob("cases/*.py"))
CASES = [case for module in MODULES for case in importlib.import_module(f"cases.{module}").CASES]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_finite_differences(case, device):
    assert_gradients_match_finite_differences(case, device)


def test_no_rule_lacks_a_case(monkeypatch):
    followed, follow = set(), backward._follow
    follow_jointly = backward._follow_jointly

    def spy(edge, *sums):
        followed.add(edge.rule)
        follow(edge, *sums)

    def joint_spy(crossings):
        followed.add(crossings[0][0].rule)
        follow_jointly(crossings)

    monkeypatch.setattr(backward, "_follow", spy)
    monkeypatch.setattr(backward, "_follow_jointly", joint_spy)
    for case in CASES:
        assert_gradients_match_finite_differences(case, "cpu")
    assert sorted(name for rule, name in graph.RULES.items() if rule not in followed) == []
