"""The report's sentences, on planted positive, null and negative results."""

import re
from pathlib import Path

import duckdb
import polars as pl
import pytest

from analysis.charts.drawing import figures
from analysis.report.wording import sentence

MACROS = (Path(__file__).parents[3] / "sql/macros.sql").read_text()


def said(store, name, view, plant, where=None):
    """A figure's sentences, if some columns of a view had these values."""
    figure = next(figure for figure in figures() if figure.name == name)
    rows = store.sql(f"FROM {view}")
    chosen = pl.lit(True) if where is None else where
    rows = rows.with_columns(
        pl.when(chosen).then(pl.lit(v)).otherwise(k).alias(k) for k, v in plant.items()
    )
    with duckdb.connect() as connection:
        for macro in re.findall(r"(?s)CREATE MACRO (?:\w+_quantile|widening_for).*?;", MACROS):
            connection.execute(macro)
        connection.register(view, rows)
        return [sentence(figure.says, row) for row in connection.sql(figure.answer).pl().to_dicts()]


@pytest.mark.parametrize(
    ("name", "view"),
    [("advantage", "advantage_agreement"), ("dimensionality_rank", "dimensionality_correlations")],
)
def test_a_correlation_is_worded_by_its_sign_and_its_p_value(study, name, view):
    for spearman, p_value, words in [
        (0.6, 1e-9, "rises with"),
        (0.1, 0.01, "rises weakly with"),
        (-0.001, 0.99, "does not clearly follow"),
        (-0.6, 0.01, "falls with"),
    ]:
        texts = said(study, name, view, {"spearman": spearman, "p_value": p_value})
        assert texts
        assert all(words in text and "−0.00" not in text for text in texts)
    assert set(said(study, name, view, {"spearman": None})) == {None}


GAP = pl.col("edit").str.starts_with("own")
CONTROL = pl.col("control") != "none"
PLANTED = [
    ("ablation", "ablation_summary", None, {"low": 1, "excess_low": 1}, "relies on it"),
    (
        "ablation",
        "ablation_summary",
        None,
        {"high": 1, "excess_low": -1, "excess_high": 1},
        "no more clearly",
    ),
    (
        "ablation",
        "ablation_summary",
        None,
        {"excess_low": -2, "excess_high": -1},
        "less than a random",
    ),
    ("ablation", "ablation_summary", None, {"excess_low": None, "low": None}, "too few documents"),
    ("pair_norms", "pair_summary", None, {"low": 1.2, "high": 2}, "the larger codes"),
    ("pair_norms", "pair_summary", None, {"low": 0.9, "high": 1.1}, "do not clearly differ"),
    ("pair_norms", "pair_summary", None, {"low": 0.5, "high": 0.9}, "the smaller codes"),
    ("pair_removal", "pair_usage", GAP, {"low": 0.1, "high": 1}, "The model uses"),
    ("pair_removal", "pair_usage", GAP, {"low": -0.1, "high": 1}, "no clear sign"),
    ("pair_removal", "pair_usage", GAP, {"low": -1, "high": -0.1}, "less than random"),
    ("addition_gain", "addition_summary", None, {"gain_vs_random_low": 1}, "promotes"),
    (
        "addition_gain",
        "addition_summary",
        None,
        {"gain_vs_random_low": -1, "gain_vs_random_high": 1},
        "does not clearly",
    ),
    (
        "addition_gain",
        "addition_summary",
        None,
        {"gain_vs_random_low": -2, "gain_vs_random_high": -1},
        "does less than",
    ),
    (
        "rank_performance",
        "superposition",
        None,
        {"counted": 63, "d": 512, "score_at_d_plus_1": None},
        "63 features cannot answer a question about 512",
    ),
    ("rank_performance", "superposition", None, {"counted": 99, "d_prime": 60}, "Yes."),
    ("rank_performance", "superposition", None, {"counted": 99, "d_prime": 40}, "No."),
    ("probe_depth", "probe_summary", None, {"f1": 0.95}, "features well"),
    ("probe_depth", "probe_summary", None, {"f1": 0.6}, "in part"),
    ("probe_depth", "probe_summary", None, {"f1": 0.1}, "hardly read"),
    ("signal_ngrams", "signal_ngrams", None, {"r2": 0.95}, "a detector of tokens"),
    ("signal_ngrams", "signal_ngrams", None, {"r2": 0.6}, "account for most"),
    ("signal_ngrams", "signal_ngrams", None, {"r2": -0.01}, "unexplained"),
    (
        "label_depth",
        "label_scores",
        CONTROL,
        {"difference": 1, "difference_low": 0.5},
        "beats every",
    ),
    (
        "label_depth",
        "label_scores",
        CONTROL,
        {"difference": 1, "difference_low": -5},
        "not clearly beat",
    ),
    ("label_depth", "label_scores", CONTROL, {"difference": -5, "difference_low": -6}, "no better"),
]


@pytest.mark.parametrize(
    ("name", "view", "where", "plant", "words"), PLANTED, ids=[p[-1] for p in PLANTED]
)
def test_a_verdict_follows_the_numbers(study, labelled, name, view, where, plant, words):
    texts = said(labelled if "label" in name else study, name, view, plant, where)
    assert texts
    assert all(words in text for text in texts), texts
