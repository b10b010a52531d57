"""The one rule for verdicts, on claims that are worked by hand."""

import duckdb
import pytest
from scipy.stats import t

from store import catalog


@pytest.fixture(scope="module")
def decide():
    connection = duckdb.connect()
    macros = catalog.macros()
    for name in [*macros][[*macros].index("normal_quantile") :]:
        connection.execute(macros[name])

    def verdicts(*claims):
        connection.execute(f"""CREATE OR REPLACE TABLE given (corpus TEXT, model TEXT,
            {catalog.tables()["claims"]})""")
        for claim in claims:
            usual = {"subject": "'x'", "asserts": "'x matters'", "quantity": "'size'", "value": 1}
            row = usual | {"aim": 1, "groups": 50} | claim
            columns = ", ".join(f"{value} AS {name}" for name, value in row.items())
            connection.execute(f"INSERT INTO given BY NAME SELECT {columns}")
        return connection.sql("FROM verdicts('given')").pl().to_dicts()

    return verdicts


def controls(*leads, draws="NULL"):
    """Controls named a, b and so on, for a value of 1, from each one's lead and interval."""
    listed = (
        f"a_control('{name}', 1 - {lead}, {lead}, {low}, {high}, draws := {draws})"
        for name, (lead, low, high) in zip("abc", leads, strict=False)
    )
    return {"controls": f"[{', '.join(listed)}]"}


@pytest.mark.parametrize(
    ("claim", "verdict", "control"),
    [
        (controls((0.5, 0.2, 0.8), (0.3, 0.1, 0.5)), "shown", "b"),
        (controls((0.5, -0.1, 1.1), (0.3, 0.1, 0.5)), "not shown", "a"),
        (controls((0.5, 0.2, 0.8)) | {"aim": -1}, "not shown", "a"),
        (controls((0.5, 0.2, 0.8)) | {"choices": 100}, "not shown", "a"),
        (controls((0.5, 0.2, 0.8)) | {"groups": 4}, "shown", "a"),
        (controls((0.5, -0.2, 1.2)) | {"groups": 9}, "too few", "a"),
        (controls((0.5, -0.2, 1.2), draws=2), "too few", "a"),
        (controls((0.5, "NULL", "NULL"), (0.3, 0.1, 0.5)), "too few", "a"),
        ({}, "too few", None),
    ],
)
def test_a_claim_is_shown_only_if_it_beats_every_control(decide, claim, verdict, control):
    (row,) = decide(claim)
    assert (row["verdict"], row["control"]) == (verdict, control)
    assert row["sentence"].lower().startswith(verdict)


def test_an_interval_is_widened_as_bonferronis_t_is(decide):
    (row,) = decide(controls((0.5, 0.4, 0.7), draws=11) | {"choices": 20})
    wider = t.ppf(1 - 0.025 / 20, 10) / t.ppf(0.975, 10)
    assert (0.5 - row["low"], row["high"] - 0.5) == pytest.approx((wider / 10, wider / 5), rel=0.02)
    assert row["sentence"] == "Shown that x matters. The size is 1.00, against 0.50 for a."


def test_of_one_claims_subjects_the_best_that_is_shown_stands_for_all(decide):
    leads = {"'worst'": (1, 0.1), "'good'": (2, 0.1), "'best'": (3, -0.1)}
    claims = [
        {"claim": "'same'", "subject": name, "merit": merit} | controls((0.5, low, 1))
        for name, (merit, low) in leads.items()
    ]
    assert [row["subject"] for row in decide(*claims)] == ["good"]
