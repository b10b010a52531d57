import csv
import io
import json
import re
import sys

import duckdb
import numpy as np
import polars as pl
import pytest

from store import progress

NAMES = [
    "*",
    "^a$",
    "a.b[0]",
    'it\'s "x"',
    "constructor",
    "__proto__",
    "=1",
    " ",
    "\x1b[0m\n",
    "x_text",
]
TYPES = duckdb.sql("FROM test_all_types()").columns
VALUES = [
    "'infinity'::DATE",
    "['-infinity'::TIMESTAMP]",
    "'nan'::FLOAT",
    "NULL",
    "1::VARIANT",
    "[]",
]


def quoted(name):
    return '"{}"'.format(name.replace('"', '""'))


@pytest.mark.parametrize("seed", range(4))
def test_any_type_and_name_passes_every_format_and_chart_or_gets_one_line(cli, tmp_path, seed):
    rng = np.random.default_rng(seed)
    (tmp_path / "store").mkdir()
    for value in [*map(quoted, TYPES), *VALUES][seed::4]:
        name = str(rng.choice(NAMES))
        query = f"SELECT {value} AS {quoted(name)}, 1 AS n FROM test_all_types()"
        for form in ("table", rng.choice(["csv", "exact-csv"]), "json", "parquet", "chart"):
            out = tmp_path / "out.json"
            draw = ("chart", "--sql", query, f"--x={name}", "--y=n")
            line = draw if form == "chart" else ("sql", query, "--format", form)
            status, _, err = cli(*line, "--out", out, "--store", tmp_path / "store")
            if form in ("chart", "parquet") and status:
                assert (status, len(err.splitlines()), "Unnest" in err) == (2, 1, True), (
                    query,
                    err,
                )
                continue
            assert (status, err) == (0, ""), (query, form)
            if form in ("json", "chart"):
                parsed = json.loads(out.read_text(), parse_constant=pytest.fail)
                assert form == "chart" or [list(row) for row in parsed] == [[name, "n"]] * 3


def test_nested_numbers_stay_numbers_in_json(cli, counted):
    query = "SELECT {'x': [1.5, 2], 'y': ['nan'::DOUBLE], 'z': sum(2)} AS s, 'infinity'::DATE AS d"
    out = cli("sql", query, "--store", counted.folder.path, "--format", "json")[1]
    assert json.loads(out) == [{"s": {"x": [1.5, 2], "y": [None], "z": 2}, "d": "infinity"}]


def test_exact_csv_keeps_every_token(cli, counted):
    query = "SELECT text FROM tokens ORDER BY token"
    safe, exact = (
        cli("sql", query, "--store", counted.folder.path, "--format", form)[1]
        for form in ("csv", "exact-csv")
    )
    assert pl.read_csv(exact.encode()).equals(counted.sql(query))
    assert {"'-", "'="} <= {row["text"] for row in csv.DictReader(io.StringIO(safe))}


def test_a_category_named_as_javascript_names_things_keeps_its_bar(counted, tmp_path):
    names = ["constructor", "toString", "__proto__", "a"]
    query = f"SELECT unnest({names}) AS t, unnest([1, 2, 3, 4]) AS n"
    counted.chart(sql=query, x="n", y="t", color="t", out=tmp_path / "c.svg")
    assert len(re.findall('aria-roledescription="bar"', (tmp_path / "c.svg").read_text())) == 4


def test_progress_in_a_file_is_plain_lines(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.Progress(desc="outer", total=3), progress.Progress(desc="inner", total=2) as bar:
        bar.update()
        bar.refresh()
    assert "inner:  50% 1/2" in log.getvalue()
    assert all(line.isprintable() for line in log.getvalue().split("\n"))
