"""The studies take hours, so their calls and queries are checked without running them."""

import ast
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest

from analysis.experiment.registry import entries
from residb.methods import signature_of

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(set(ROOT.glob("studies/*.py")) - {ROOT / "studies/page.py"})
TABLES = sorted(set(ROOT.glob("studies/tables/*.sql")) - {ROOT / "studies/tables/near-copies.sql"})
"""That one reads a table which its study puts into the store."""
PAGES = "".join(
    path.read_text("utf-8") for path in (ROOT / "docs/results.md", *ROOT.glob("docs/studies/*.md"))
)
NEED_THEIR_OWN_DATA = (
    "agreement-parts",
    "erasure",
    "ioi-backups",
    "ioi-heads",
    "othello-differences",
    "unit-circuits-transcoders",
)
"""The tests' stores lack these tables' methods, sizes or seeds, so only their columns are
checked."""


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_study_calls_commands_with_their_options_and_has_its_places_on_the_page(script):
    source, page, commands = script.read_text("utf-8"), PAGES, 0
    for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
        name = " ".join(ast.unparse(call.func).replace("_", "-").split(".")[1:])
        if name in entries() and name != "sql":
            known, commands = signature_of(entries()[name].load()).parameters, commands + 1
            assert {keyword.arg for keyword in call.keywords} <= {*known, None}, name
    assert commands
    for name in re.findall(r'table\("([\w-]+)"', source):
        assert re.search(rf"<!-- table: {name} -->\n(\|.*\n){{3}}", page), f"{name} has no rows"
    for start in re.findall(r'claim(?:_near)?\(\s*"([^"]+)"', source):
        assert page.count(f"\n| {start}") == 1


def test_no_study_hides_a_package_from_the_others():
    assert not [script.stem for script in SCRIPTS if find_spec(script.stem)]


@pytest.mark.parametrize("path", TABLES, ids=lambda p: p.stem)
def test_a_tables_query_gives_rows_with_the_columns_of_the_page(
    path, study, arcade, labelled, tasked
):
    query = path.read_text("utf-8")
    params = dict.fromkeys(re.findall(r"\$([a-z]+)", query), "text")
    for store in (study, labelled, tasked, arcade):
        if len(rows := store.sql(query, params or None)):
            break
    assert len(rows) or path.stem in NEED_THEIR_OWN_DATA
    if header := re.search(rf"<!-- table: {path.stem} -->\n\| (.*) \|", PAGES):
        assert header[1].split(" | ")[: rows.width] == rows.columns


def test_each_verdict_states_its_criterion():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\|(.*)\| (?:reproduced|differs) \|$", page)
    assert len(rows) > 20
    assert all(len(cells := row.split("|")) == 4 and cells[3].strip() for row in rows)


def test_a_table_and_a_claim_are_rewritten_in_place(tmp_path):
    table, claim = (
        (helpers := runpy.run_path(str(ROOT / "studies/page.py")))["table"],
        helpers["claim"],
    )
    table.__globals__["CLAIMS"] = page = tmp_path / "results.md"
    page.write_text(
        "| 1.1 It holds | 0.5 | | untested |\n\n<!-- table: t -->\n| old |\n| --- |\n\nAfter.\n"
    )
    table("t", pl.DataFrame({"Text": ["a|\n"], "n": [1200], "x": [-0.25]}))
    claim("1.1", "0.1", False)
    assert page.read_text("utf-8").splitlines() == [
        "| 1.1 It holds | 0.5 | 0.1 | differs |",
        "",
        "<!-- table: t -->",
        "| Text | n | x |",
        "| --- | --- | --- |",
        "| a\\|\\n | 1,200 | −0.250 |",
        "",
        "After.",
    ]
    with pytest.raises(SystemExit, match="no rows"):
        table("t", pl.DataFrame({"n": []}))


def test_the_studies_import_only_public_names():
    for script in ROOT.glob("studies/*.py"):
        modules = re.findall(
            r"(?m)^(?:from|import) ((?:analysis|ingest|store|residb)\S*)", script.read_text("utf-8")
        )
        assert set(modules) <= {"residb", "residb.plugins", "residb.engine"}, script.name
