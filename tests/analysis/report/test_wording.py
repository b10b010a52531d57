"""The charts' captions describe their numbers, and leave every verdict to the view findings."""

import re

import pytest

from analysis.charts.drawing import figures
from analysis.report.wording import sentence
from store import catalog


def test_a_correlation_is_given_with_its_p_value_or_not_at_all():
    row = {"spearman": -0.001, "p_value": 1e-9, "n": 1200}
    said = sentence("They have {correlation}.", row)
    assert said == "They have a Spearman's correlation of 0.00 (p < 0.001, n = 1,200)."
    assert sentence("They have {correlation}.", row | {"spearman": None}) is None


@pytest.mark.parametrize("name", ["study", "labelled", "tasked", "arcade"])
def test_the_report_has_each_finding_in_the_section_of_its_chart(written, request, name):
    expected = request.getfixturevalue(name).sql("SELECT chart, sentence FROM findings").rows()
    reported = {
        (section.figure.name, finding.row["sentence"])
        for section in filter(None, written.sections)
        for finding in section.findings
    }
    assert expected
    assert set(expected) <= reported


def test_every_claim_names_a_chart_and_every_chart_says_something():
    named = set()
    for query in catalog.queries_in("claims").values():
        named |= {*re.findall(r"'([a-z_]+)'", query)}
    assert [one.name for one in figures() if not (one.says or one.name in named)] == []
