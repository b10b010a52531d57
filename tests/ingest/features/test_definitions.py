import polars as pl
import pytest

import residb
from analysis.samples.options import SampleOptions
from analysis.samples.sample import sample
from ingest.features.options import FeatureOptions
from ingest.features.selection import select_features

ROWS = "sequence,position,{}\n0,1,1\n0,2,0\n0,3,0\n"
LINES = (
    '{"sequence": 0, "position": 1, "label": 1, "feature": "x"}\n{"sequence": 0, "position": 2%s}\n'
)


def defined(store):
    return store.sql("SELECT feature, position FROM defined_positions ORDER BY ALL").rows()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", ROWS.format("target"), "'target' unused"),
        ("a.csv", ROWS.format("label").replace("3,0", "3,"), "line 4: its label is missing"),
        ("a.jsonl", LINES % ', "feature": "x"', "line 2: its label is missing"),
        ("a.jsonl", LINES % ', "label": 1, "feature": null', "line 2: its feature is missing"),
        ("a.jsonl", LINES % ', "label": 1, "feature": ["x"]', "line 2: its feature is a list"),
        ("a.jsonl", LINES % ', "label": 0.5, "feature": "x"', "line 2: its label is '0.5'"),
    ],
)
def test_a_label_file_that_could_be_misread_is_refused(store, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(residb.UserError, match=cause):
        store.define("f", labels=tmp_path / name)
    assert defined(store) == []


@pytest.mark.parametrize("kind", ["INT", "BOOLEAN", "DOUBLE", "VARCHAR"])
def test_the_label_of_a_query_counts_as_that_of_a_file(store, tmp_path, kind):
    (tmp_path / "a.csv").write_text(ROWS.format("Label").replace("0,1,1", "0e+00,1.0,1"))
    store.define("file", labels=tmp_path / "a.csv")
    query = f"SELECT *, (position = 1)::{kind} AS label FROM positions WHERE sequence = 0"
    store.define("query", sql=query)
    assert defined(store) == [("file", 1), ("query", 1)]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("NULL AS label", "label is missing"),
        ("position AS label", "not 0, 1"),
        ("[1] AS feature", "Unnest"),
    ],
)
def test_a_query_that_could_be_misread_is_refused(store, column, cause):
    with pytest.raises(residb.UserError, match=cause):
        store.define("f", sql=f"SELECT sequence, position, {column} FROM positions")


def test_a_query_with_a_label_under_another_name_is_warned_of(store, caplog):
    store.define("f", sql="SELECT sequence, position, position = 1 AS target FROM positions")
    assert "If target says which are" in caplog.text


def test_negatives_are_the_first_of_each_role_in_the_draw(store):
    """With a quota that nothing fills, a sample has every place; a small quota takes its head."""
    store.define(
        "f",
        sql="SELECT sequence, position, sequence % 3 AS feature FROM positions "
        "WHERE mix(64 * sequence + position) % 900 < 4 AND position > 0",
    )
    members = []
    for quota in (10, 50_000):
        selection = select_features(
            store.folder, store.folder.current("ingest")[0], FeatureOptions(feature=["f"]), 1
        )
        run = sample(
            store.folder,
            selection,
            SampleOptions(positives=quota, heldout=quota, min_train=2),
            "document",
        )
        rows = run.read("probing_rows").join(run.read("rows").drop("split"), on="row")
        members.append(
            rows.select("slot", "split", "role", "turn", "sequence", "position", "a", "b")
        )
    few, every = (rows.filter(pl.col("role") != "positive").sort(pl.all()) for rows in members)
    assert few.equals(every.filter(pl.col("turn") <= 20))
    places = store.sql("SELECT count(*) FROM positions WHERE position > 0").item()
    for _, own in members[1].group_by("slot"):
        pairs = set(own.filter(role="positive").select("a", "b").rows())
        firsts, seconds = map(set, zip(*pairs, strict=True))
        assert len(own) == places
        for role, a, b in (
            own.filter(pl.col("role") != "positive").select("role", "a", "b").unique().rows()
        ):
            tests = {"twin": (a, b) in pairs, "2-negative": b in seconds, "1-negative": a in firsts}
            assert role == next((name for name, holds in tests.items() if holds), "unrelated")
