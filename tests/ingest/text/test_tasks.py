"""Tasks as they are published: what the model is to read, and which answers it is scored on."""

import json
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import residb
from ingest.text.vocabulary import Vocabulary, detokenizer
from tests.conftest import save_model

WITH_CHANNEL = (
    "{% for m in messages %}<|endoftext|>{{ m.role }}"
    "{{ '[final]' if m.role == 'assistant' }}\n{{ m.content }}<|endoftext|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|endoftext|>assistant{% endif %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its tokenizer has one token for a blank line, and its replies name a channel."""
    folder = save_model(
        tmp_path_factory.mktemp("model"), "llama", words=["cat", "dog", "red\n\n"] * 3
    )
    Path(folder, "chat_template.jinja").write_text(WITH_CHANNEL)
    return folder


@pytest.fixture
def ingest(tmp_path, model):
    def run(source, **options):
        if isinstance(source, list):
            (path := tmp_path / "rows.jsonl").write_text(
                "".join(json.dumps(r) + "\n" for r in source)
            )
            source = path
        store = residb.open(tmp_path / "store")
        store.ingest(source, model=model, **options)
        return store

    return run


@pytest.fixture
def read(ingest, model):
    """The first prompt, its answers and its foils, as texts."""

    def run(source, **options):
        store, spelled = (
            ingest(source, **{"text_column": "q", "answer": "a"} | options),
            detokenizer(Vocabulary(model).table()),
        )
        prompt, *sides = store.sql(
            "SELECT prompt, answers, foils FROM task_prompts ORDER BY document"
        ).row(0)
        return spelled(prompt), *([*map(spelled, side)] for side in sides)

    return run


USER = {"role": "user", "content": "A cat?"}
OPENED = "<|endoftext|>user\nA cat?<|endoftext|>\n<|endoftext|>assistant[final]\n"
PETS = ["cat", "dog", "eel"]
CHOSEN = ("Pet:", [" dog"], [" cat", " eel"])


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ({"q": "x = ", "a": "[1, 2]"}, {}, ("x =", [" [1, 2]"], [])),
        ({"q": "A", "a": [" cat", " cat dog", " dog"]}, {}, ("A", [" cat", " dog"], [])),
        ({"q": "cat", "a": "red"}, {"separator": "\nHue: "}, ("cat\nHue:", [" red"], [])),
        ({"q": "A red\n\n", "a": "cat"}, {}, ("A red\n\n", ["cat"], [])),
        ({"q": "Sum:", "a": 5.0}, {"separator": " ", "whole_numbers": True}, ("Sum:", [" 5"], [])),
        (
            {"q": "Pet:", "a": 1, "c": PETS},
            {"choices": "c", "separator": " ", "answer_as": "index"},
            CHOSEN,
        ),
        ({"q": "Pet:", "a": "B", "c": PETS}, {"choices": "c", "separator": " "}, CHOSEN),
        (
            {"q": "Pet:", "a": "dog", "x": "cat", "y": "dog", "z": "eel"},
            {"choices": "x,y,z", "separator": " "},
            CHOSEN,
        ),
        ({"q": "A cat?", "a": " red"}, {"chat_template": True}, (OPENED, ["red"], [])),
        (
            {"q": [USER, {"role": "assistant", "content": "It is"}], "a": " red"},
            {"chat_template": True},
            (OPENED + "It is", [" red"], []),
        ),
        (
            {"a": " red", "pet": "cat"},
            {"text_column": None, "template": "Q: {pet}\nA:"},
            ("Q: cat\nA:", [" red"], []),
        ),
    ],
)
def test_a_row_is_read_as_its_author_meant_it(read, row, options, expected):
    assert read([row], **options) == expected


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ({"q": "Answer:", "a": "red"}, {}, "--separator"),
        ({"q": "Sum:", "a": 5.0}, {"separator": " "}, "--whole-numbers"),
        ({"q": "A<|endoftext|>", "a": " cat"}, {}, "--no-special-tokens"),
        ({"q": "Pet:", "a": 1, "c": PETS}, {"choices": "c", "separator": " "}, "--answer-as"),
        ({"q": "A cat", "a": " is", "s": "dog"}, {"spans": "s"}, "is not in its text"),
        ({"q": "A cat", "a": " is", "s": ""}, {"spans": "s"}, "is empty"),
        ({"q": "A cat", "a": " is", "last": "cat"}, {"spans": "last"}, "last"),
        ({"q": "A", "a": " is"}, {"text_column": None, "template": "{nope}"}, "nope"),
        (
            {"q": "A", "a": " is"},
            {"text_column": None, "template": "{q}", "counterfactual_template": "{q}{a}"},
            "has 2 fields",
        ),
        ({"q": " cat" * 700, "a": " is"}, {}, "Shorten"),
    ],
)
def test_a_doubtful_row_stops_the_ingest_and_leaves_nothing(read, tmp_path, row, options, cause):
    with pytest.raises(residb.UserError, match=cause):
        read([row], **options)
    assert not (tmp_path / "store").exists()


def test_a_spelled_special_token_is_read_either_way(ingest):
    for special, is_token in ((True, True), (False, False)):
        store = ingest(
            [{"q": "A<|endoftext|>", "a": " cat"}],
            text_column="q",
            answer="a",
            special_tokens=special,
        )
        assert (0 in store.sql("FROM task_prompts")["prompt"][0]) == is_token


def test_a_workbook_and_a_csv_may_have_a_title_above_their_header(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our pets, 2024"], [], ["q", "a", "f"], ["The cat is", " red", " 7"]):
        book.active.append(row)
    book.save(tmp_path / "task.xlsx")
    (tmp_path / "task.csv").write_text("Our pets,,\n\nq,a,f\nThe cat is, red, 7\n")
    for name in ("task.xlsx", "task.csv"):
        assert read(tmp_path / name, foil="f") == ("The cat is", [" red"], [" 7"])


def test_spans_come_from_columns_from_a_difference_and_from_turns(ingest):
    def spans(rows, side="prompt", **options):
        found = ingest(rows, text_column="q", **options).sql("FROM spans ORDER BY start")
        return [
            (name, text.strip()) for name, text in found.filter(side=side)["span", "text"].rows()
        ]

    row = {
        "q": "A cat or cats and cat ran",
        "o": "A cat or cats and red dog ran",
        "a": " on",
        "s": "cat",
    }
    named = [
        ("start", "A"),
        ("s", "cat"),
        ("after-s", "or cats and"),
        ("s2", "cat"),
        ("after-s2", "ran"),
    ]
    task = {"answer": "a", "counterfactual": "o"}
    assert spans([row], spans="s", **task) == named
    assert ("s2", "red dog") in spans([row], "counterfactual", spans="s", **task)
    assert ("changed", "red dog") in spans([row], "counterfactual", **task)
    turns = spans([{"q": [USER, {"role": "assistant", "content": "A dog."}]}], chat_template=True)
    assert {("user", "A cat?"), ("reply", "A dog.")} <= set(turns)


def test_a_conversations_label_is_read_at_the_end_of_its_last_words(ingest):
    rows = [
        {"q": [USER, {"role": "assistant", "content": f"{number} {pet}"}], "pet": pet}
        for number in range(10, 30)
        for pet in ("cat", "dog")
    ]
    store = ingest(rows, text_column="q", chat_template=True)
    assert store.probe_labels("pet", depths=0, controls="none")["accuracy"].item() == 1


def test_conll_2012_and_json_with_a_record_under_each_key_are_read(ingest, tmp_path):
    lines = [f"nw/a/00 0 {n} {word} NN * - - - - * -" for n, word in enumerate(["A", "red", "cat"])]
    path = tmp_path / "a.v4_gold_conll"
    path.write_text(
        "\n".join(["#begin document (nw/a/00); part 000", *lines, "", "#end document", ""])
    )
    assert ingest(path, input_format="conll", corpus="c").sql("FROM words ORDER BY word")[
        "text"
    ].to_list() == ["A", "red", "cat"]
    (path := tmp_path / "b.json").write_text(
        json.dumps({pet: {"legs": len(pet), "wet": "no"} for pet in PETS})
    )
    rows = ingest(path, corpus="c").sql(
        "SELECT string_agg(text, '' ORDER BY position) AS text FROM positions GROUP BY document"
    )
    assert sorted(rows.select(pl.col("text")).to_series()) == PETS
