"""Benchmarks, nested suites and workbooks, in the shapes that they are published in."""

import json
import re
import warnings
from unicodedata import normalize
from zipfile import ZipFile

import numpy as np
import openpyxl
import polars as pl
import pytest
import torch

import residb
from analysis.methods.near_copies import near_copies
from tests.conftest import TASK, task_rows

CHOICES = [["cat", "dog", "we"], ["2", "1"], ["one", "two", "red", "big"]]
ASKED = {"text_column": "q", "answer": "key", "separator": " "}


@pytest.fixture
def read(tmp_path, tiny):
    def ingest(content, name="a.jsonl", **flags):
        path, store = tmp_path / name, residb.open(tmp_path / "store")
        if isinstance(content, openpyxl.Workbook):
            content.save(path := path.with_suffix(".xlsx"))
        elif content is not None:
            rows = content if name.endswith(".jsonl") else [content]
            path.write_text("\n".join(map(json.dumps, rows)))
        store.ingest(path, **{"model": tiny["neox"], "corpus": "a"} | flags)
        return store

    return ingest


def answers(store):
    return store.sql(
        "SELECT trim(answer_text), len(foils) FROM task_prompts ORDER BY document"
    ).rows()


def fields(store):
    return [*map(json.loads, store.sql("FROM documents ORDER BY document")["fields"])]


@pytest.mark.parametrize("as_objects", [False, True])
def test_each_row_may_label_its_choices_in_its_own_way(read, as_objects):
    rows = []
    for texts, labels, key in zip(CHOICES, ("ABC", "12", "WXYZ"), "B2Y", strict=True):
        table = pl.DataFrame({"text": texts, "label": [*labels]})
        options = table.to_dicts() if as_objects else table.to_dict(as_series=False)
        rows.append({"q": f"the {key}", "item": {"options": options}, "key": key})
    flags = ASKED | {"choices": "item.options.text"}
    assert answers(read(rows, **flags)) == [("dog", 2), ("1", 1), ("red", 3)]
    assert answers(read(rows, **flags, score_letters=True)) == [("B", 2), ("B", 1), ("C", 3)]


@pytest.mark.parametrize("keys", [[0, 1, 1], ["1", "2", "2"], [0.0, 1.0, 0.0], "ABB"])
@pytest.mark.parametrize(
    "layout",
    [
        lambda own: {"options": own},
        lambda own: {f"ending{n}": text for n, text in enumerate(own)},
        lambda own: dict(zip(("first", "second"), own, strict=False)),
        lambda own: {"x": {"options": [{"text": text} for text in own]}},
        lambda own: {"options": dict(zip("ABCD", own, strict=False))},
    ],
)
def test_an_answer_that_could_name_a_choice_is_never_scored_unasked(read, layout, keys):
    rows = [{"q": "the", "key": key, **layout(own)} for own, key in zip(CHOICES, keys, strict=True)]
    with pytest.raises(residb.UserError, match="--choices"):
        read(rows, **ASKED)
    assert len(answers(read(rows, **ASKED, answer_as="text", whole_numbers=True))) == 3


def test_digits_and_letters_that_name_nothing_else_are_scored(read):
    sums = [{"q": f"{n} + 3 =", "key": n + 3, "left": n, "right": 3, "id": n} for n in range(5)]
    assert answers(read(sums, **ASKED))[0] == ("3", 0)
    listed = [{"q": f"A. {a} B. {b}", "key": "B", "x": a, "y": b} for a, b, *_ in CHOICES]
    assert answers(read(listed, **ASKED))[0] == ("B", 0)


@pytest.mark.parametrize("mark", [*"→⇒)]”»…|—*%", " ->", '"'])
def test_an_answer_after_any_mark_needs_a_separator(read, mark):
    with pytest.raises(residb.UserError, match="--separator"):
        read([{"q": f"the cat{mark}", "key": "dog"}], text_column="q", answer="key")


@pytest.mark.parametrize("prompt", ["the (", 'we said "', "it is $", "so 1+1=", "a→of, to→"])
def test_no_separator_is_needed_where_the_prompt_shows_that(read, prompt):
    assert answers(read([{"q": prompt, "key": "2"}], text_column="q", answer="key")) == [("2", 0)]


def test_records_may_lie_several_lists_deep(read):
    def condition(name, *words):
        return {"name": name, "id": 7, "regions": [{"content": word} for word in words]}

    conditions = [condition("one", "the cat", "", "sat"), condition("two", "we", "ran")]
    suite = {"meta": {"a": 1}, "rules": [{"a": 2}], "items": [{"id": 3, "conditions": conditions}]}
    flags = {"records": "items.conditions", "words_column": "regions.content"}
    for store in (read(suite, "a.json", **flags), read([suite], **flags)):
        texts = store.sql(
            "SELECT string_agg(text, '' ORDER BY position) FROM positions "
            "GROUP BY sequence ORDER BY sequence"
        )
        assert texts.to_series().to_list() == ["the cat sat", "we ran"]
        assert [(f["name"], f["id"], f["outer.id"]) for f in fields(store)] == [
            ("one", 7, 3),
            ("two", 7, 3),
        ]
    with pytest.raises(residb.UserError, match="no 'cases' for --records"):
        read(suite, "a.json", **flags | {"records": "items.cases"})


def test_a_list_of_texts_in_an_object_gives_its_records(read):
    lists = {"styles": [{"on": "a cat"}], "asked": ["we sat", "it ran"], "label": [0, 1]}
    assert fields(read(lists, "a.json", text_column="asked")) == [{"label": 0}, {"label": 1}]


def test_a_request_and_its_replies_are_conversations(read):
    rows = [{"q": "we sat", "good": "a cat", "bad": "a dog"}]
    store = read(rows, text_column="q", reply="good,bad")
    spans = store.sql(
        "SELECT span, text FROM spans WHERE span IN ('user', 'reply') ORDER BY document, start"
    )
    assert spans["text"].to_list() == ["we sat", "a cat", "we sat", "a dog"]
    assert fields(store) == [{"column": "good"}, {"column": "bad"}]


def workbook(*rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    return book


def test_a_workbook_is_read_as_it_is_shown(read):
    rows = [["a cat", "pet"], ["a dog", None, "sic"], ["we", "#N/A"], ["it", None], ["one", "x"]]
    book = workbook(["Animals"], ["text", "kind"], *rows, merged=["A1:C1", "B3:B4"])
    found = fields(read(book, text_column="text"))
    assert [row["kind"] for row in found] == ["pet", "pet", "", "", "x"]
    assert found[1]["(column 3)"] == "sic"


@pytest.mark.parametrize(
    ("saved", "is_calculated", "expected"),
    [
        ("<v></v>", True, None),
        ("<v>0</v>", False, None),
        ("<v>0</v>", True, "0"),
        ("<v>5</v>", False, "5"),
    ],
)
def test_a_formula_needs_its_saved_value(read, tmp_path, saved, is_calculated, expected):
    book = workbook(["text", "size"], ["a cat", "=LEN(A2)"])
    book.calculation.fullCalcOnLoad = not is_calculated
    book.save(tmp_path / "raw.xlsx")
    with ZipFile(tmp_path / "raw.xlsx") as raw, ZipFile(tmp_path / "a.xlsx", "w") as archive:
        for name in raw.namelist():
            text = re.sub("</f><v ?(/>|></v>)", f"</f>{saved}", raw.read(name).decode())
            extension = '<extLst><ext uri="x"/></extLst></worksheet>'  # openpyxl warns of these
            archive.writestr(name, text.replace("</worksheet>", extension))
    if expected is None:
        with pytest.raises(residb.UserError, match="cell B2: its formula has no saved value"):
            read(None, "a.xlsx")
    else:
        with warnings.catch_warnings(record=True, action="always") as said:
            assert fields(read(None, "a.xlsx")) == [{"size": expected}]
        assert not [own for own in said if "openpyxl" in own.filename]


class Code:
    def __reduce__(self):
        return pytest.fail, ("the file's code ran",)


def test_a_vector_may_be_a_tensor_that_torch_saved(tiny, tmp_path):
    store, vector = residb.open(tmp_path / "store"), torch.randn(48, generator=torch.manual_seed(0))
    store.ingest(task_rows(2), **TASK, model=tiny["neox"])
    store.put("same", vector)
    torch.save(vector, path := tmp_path / "v.pt")
    values = store.trace(f"vector:{path}@1", "vector:same@1", text=" the cat")
    np.testing.assert_allclose(values[:, -1], values[:, -2])
    torch.save(Code(), path)
    with pytest.raises(residb.UserError, match="never loaded"):
        store.trace(f"vector:{path}@1", text=" the cat")


def test_composed_and_decomposed_accents_are_one_text():
    assert near_copies(
        ["un café très âgé", "we left", normalize("NFD", "un café très âgé")]
    ).tolist() == [0, 1, 0]
