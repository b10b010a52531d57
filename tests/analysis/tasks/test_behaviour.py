import numpy as np
import polars as pl
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers

import residb
from analysis.methods.erasers import fit_concept_eraser
from analysis.tasks import task
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.conftest import TASK, WORDS, plain_model, save_model, task_rows

pytestmark = pytest.mark.usefixtures("on_each_device")


def mixed_rows(count=6):
    """Answers of one and of several tokens, and lists whose members start alike."""
    answers = [[" one"], [" big red cat"], [" big cat", " big dog", " we"]]
    foils = [[" two", " it"], [" big dog"], [" sat"]]
    return task_rows(count).with_columns(
        answer=pl.Series((answers * count)[:count]), foil=pl.Series((foils * count)[:count])
    )


def margins(store, condition="intact", control="none", draw=0):
    rows = store.sql("FROM behaviour_scores ORDER BY document").filter(control=control, draw=draw)
    return rows.filter(pl.col("condition").str.starts_with(condition))["margin"].to_numpy()


def with_sentencepiece(folder):
    pieces = ["<s>", "▁", *sorted(set("".join(WORDS)))]
    merges = list(dict.fromkeys((f"▁{w[:n]}", w[n]) for w in WORDS for n in range(len(w))))
    pieces += [a + b for a, b in merges]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    tokenizer.save(f"{folder}/tokenizer.json")
    return tokenizer


@pytest.mark.parametrize(
    ("family", "bos", "pieces"),
    [("neox", False, False), ("gpt2", True, False), ("mistral", True, True), ("phi", False, True)],
)
def test_margins_and_each_edit_are_hugging_faces(make, tmp_path, monkeypatch, family, bos, pieces):
    monkeypatch.setattr(task, "SHARD_PROMPTS", 4)
    folder, given = save_model(tmp_path / "model", family), mixed_rows()
    tokenizer = (
        with_sentencepiece(folder) if pieces else Tokenizer.from_file(f"{folder}/tokenizer.json")
    )
    store, oracle = make(given, folder), Oracle(folder, bos)
    rows = prompts_of(store)
    for row, (prompt, answers) in zip(rows, given["prompt", "answer"].rows(), strict=True):
        assert [row["prompt"] + ids for ids in row["answers"]] == [
            tokenizer.encode(prompt + a).ids for a in answers
        ]

    def check(condition, edits_for, role="prompt", **options):
        store.behaviour(bos=bos, randoms=0, **options)
        expected = [oracle.margin(row, edits_for(row), role).item() for row in rows]
        np.testing.assert_allclose(margins(store, condition), expected, atol=3e-4)
        assert condition == "intact" or np.abs(expected - margins(store)).max() > 0.01

    def setting(name, value, where=lambda row, position: position >= -1):
        def edits(row):
            def change(x):
                at = where(row, torch.arange(len(x)) - int(bos))[:, None]
                return torch.where(at & oracle.mask(name, x.shape[1]), value(x), x)

            return [(name, change)]

        return edits

    def at_last(row, position):
        return position == len(row["prompt"]) - 1

    check("intact", lambda row: lambda _: ())
    check("counterfactual", lambda row: lambda _: (), "counterfactual")
    zeroed = [setting(name, lambda x: 0) for name in ("head:1.1", "mlp:0")]
    check(
        "ablate head:1.1, mlp:0",
        lambda row: lambda _: zeroed[0](row) + zeroed[1](row),
        ablate="mlp:0,head:1.1",
        to="zero",
    )
    early = setting("neuron:0.3", lambda x: 9, lambda row, position: position == 2)
    check(
        "ablate neuron",
        lambda row: lambda _: early(row),
        ablate="neuron:0.3",
        to=9,
        at="FROM positions WHERE position = 2",
    )
    mean = torch.stack([oracle.activations(row["prompt"], "attention:1")[-1] for row in rows]).mean(
        0
    )
    check(
        "ablate attention",
        lambda row: lambda _: setting("attention:1", lambda x: mean, at_last)(row),
        ablate="attention:1",
        at="last",
    )
    check(
        "ablate head:0.0",
        lambda row: oracle.patching("head:0.0", row["counterfactual"]),
        ablate="head:0.0",
        to="counterfactual",
    )
    np.save(tmp_path / "v.npy", vector := torch.linspace(-1, 2, 48))
    added = setting("residual:1", lambda x: x - 3 * vector / vector.norm(), at_last)
    check(
        "add",
        lambda row: lambda _: added(row),
        add=f"vector:{tmp_path}/v.npy@1",
        norms=-3,
        at="last",
    )


def test_the_answer_is_read_from_the_position_before_it(make, tiny):
    store = make(task_rows(3), foil=None)
    store.behaviour()
    row, found = (
        prompts_of(store)[0],
        store.sql("FROM behaviour_scores WHERE condition = 'intact' ORDER BY document"),
    )
    logprobs = (
        plain_model(tiny["neox"])(torch.tensor([row["prompt"] + row["answers"][0]]))
        .logits[0]
        .log_softmax(-1)
    )
    early, right, late = logprobs[-3:, row["answers"][0][0]].tolist()
    assert found["margin"][0] == found["answer_logprob"][0] == pytest.approx(right, abs=1e-4)
    assert min(abs(early - right), abs(late - right)) > 0.01
    assert found["foil_logprob"].is_null().all()


def test_with_no_foil_a_prompt_is_correct_if_greedy_decoding_gives_its_answer(make, tiny):
    model, rows = plain_model(tiny["neox"]), task_rows(20)
    known = Tokenizer.from_file(f"{tiny['neox']}/tokenizer.json").get_vocab_size()
    written = (
        model.generate(torch.tensor([row["prompt"]]), max_new_tokens=3, do_sample=False)[0, -3:]
        for row in prompts_of(make(rows))
    )
    at, greedy = next((at, ids.tolist()) for at, ids in enumerate(written) if ids.max() < known)
    answers = [[greedy], [[*greedy[:2], 5]], [[5], greedy[:1]]]
    store = make(
        pl.concat([rows[at]] * 3).with_columns(answer=pl.Series(answers)),
        foil=None,
        answer_ids=True,
    )
    store.behaviour()
    assert store.sql("FROM behaviour_scores WHERE condition = 'intact' ORDER BY document")[
        "correct"
    ].to_list() == [True, False, True]


def test_whole_sentences_are_read_after_bos_and_chats_through_their_template(
    make, tiny, chat_model
):
    rows = pl.DataFrame({"good": ["the cat sat", "we ran"], "bad": ["the cat ran on", "it ran"]})
    store = make(rows, **dict.fromkeys(TASK) | {"answer": "good", "foil": "bad"}, no_prompt=True)
    store.behaviour()
    expected = [
        Oracle(tiny["neox"]).margin(row | {"prompt": [0]}).item() for row in prompts_of(store)
    ]
    np.testing.assert_allclose(margins(store), expected, atol=2e-4)

    store = make(task_rows(3), chat_model, chat_template=True)
    store.behaviour(model=chat_model)
    assert (
        store.sql(
            "SELECT string_agg(text, '' ORDER BY position) FROM positions WHERE document = 0"
        ).item()
        == f"<|endoftext|>2024{task_rows(1)['prompt'][0]}"
    )
    np.testing.assert_allclose(
        margins(store),
        [Oracle(chat_model).margin(row).item() for row in prompts_of(store)],
        atol=2e-4,
    )


def test_the_joint_between_prompt_and_answer(make, caplog):
    def tokens(prompt, answer, **options):
        rows = pl.DataFrame(
            {"prompt": [prompt, " we sat"], "answer": [answer, answer.strip().rjust(len(answer))]}
        )
        return make(rows, foil=None, counterfactual=None, **options).sql(
            "FROM task_prompts ORDER BY document"
        )

    spaced = tokens(" the big", " cat")["prompt", "answers"].row(0)
    assert tokens(" the big ", "cat", separator=" ")["prompt", "answers"].row(0) == spaced
    assert tokens(" the big", "cat", separator=" ")["prompt", "answers"].row(0) == spaced
    with pytest.raises(residb.UserError, match="--separator"):
        tokens(" the big", "cat")
    with pytest.raises(residb.UserError, match="ends in a space and the answer starts"):
        tokens(" the big ", " cat")
    tokens(" the\N{NO-BREAK SPACE}big", " cat")
    assert "1 rows have no-break spaces" in caplog.text
    assert "tokens change" in tokens(" the ca", "t", separator="")["reason"][0]
    assert "1 prompts cannot be scored" in caplog.text


def test_rows_of_unequal_length_are_scored_but_not_patched(make, caplog):
    rows = task_rows(8).with_columns(
        other=pl.when(pl.col("team") < 2).then(" we" + pl.col("other")).otherwise("other")
    )
    table = (store := make(rows)).behaviour(ablate="head:0.0", to="counterfactual", randoms=1)
    assert table["n"].to_list() == [8, 8, 6, 6]
    assert "2 of 8 prompts differ in length" in caplog.text
    assert store.sql("FROM task_prompts")["patch_reason"].count() == 2


def test_mutual_counterfactuals_are_one_group_in_splits_folds_and_intervals(make):
    rows = task_rows(30)
    mirrored = rows.with_columns(prompt="other", other="prompt", answer="foil", foil="answer")
    store = make(
        pl.concat(
            [
                rows,
                mirrored.with_columns(
                    animal=pl.col("animal").replace({"cat": "dog", "dog": "cat"})
                ),
            ]
        )
    )
    store.probe_labels("animal", depths=0)
    store.behaviour()
    for query in (
        "split) FROM documents",
        "fold) FROM label_predictions",
        "cluster) FROM behaviour_scores",
    ):
        assert set(
            store.sql(f"SELECT count(DISTINCT {query} GROUP BY document % 30").to_series()
        ) == {1}
    assert set(store.sql("FROM behaviour_summary")["groups"]) == {30}
    store.behaviour(group_by="team")
    assert set(store.sql("FROM behaviour_summary")["groups"]) == {15}


def test_random_edits_are_other_heads_or_equally_large(make, tmp_path):
    store, oracle = (
        make(task_rows(12), folder := save_model(tmp_path / "model", "mistral")),
        Oracle(folder),
    )
    table = store.behaviour(ablate="head:1.2", to="zero", randoms=3)
    (run,), rows = store.folder.current("behaviour"), prompts_of(store)
    assert sorted(name for (name,) in run.facts["randoms"]) == ["head:1.0", "head:1.1", "head:1.3"]
    (name,) = run.facts["randoms"][1]
    zeroing = [(name, lambda x: x * ~oracle.mask(name, x.shape[1]))]
    np.testing.assert_allclose(
        margins(store, "ablate", "random", 1),
        [oracle.margin(r, lambda _: zeroing).item() for r in rows],
        atol=2e-4,
    )
    changes = margins(store, "ablate") - margins(store)
    half = 2.201 * changes.std(ddof=1) / 12**0.5
    row = table.row(2, named=True)
    assert row["change"] == pytest.approx(changes.mean())
    assert (
        row["change_low"]
        <= row["change"] - 0.99 * half
        < row["change"] + 0.99 * half
        <= row["change_high"]
        < row["change"] + 2 * half
    )


def test_each_prompt_is_erased_by_leace_of_the_other_folds(make, tiny):
    store, oracle = make(task_rows(80).with_columns(third=pl.col("team") % 3)), Oracle(tiny["neox"])
    store.behaviour(erase="label:third@2", randoms=1)
    rows = prompts_of(store)
    x = torch.stack([oracle.activations(row["prompt"], "residual:2")[-1] for row in rows]).double()
    z = torch.eye(3).double()[torch.arange(80) % 15 % 3]
    scored = store.sql("FROM behaviour_measurements WHERE control = 'refit'")
    # The jackknife leaves out one fold at a time, so a prompt's fold is the draw that lacks it.
    folds = 10 - scored.group_by("document").agg(pl.sum("draw")).sort("document")["draw"].to_torch()
    assert folds.bincount().tolist() == [16] * 5
    for number, row in enumerate(rows[:5]):
        others = folds != folds[number]
        eraser = fit_concept_eraser(x[others].numpy(), z[others, 1:].numpy(), torch.device("cpu"))[
            0
        ]
        means = z[others].T @ eraser(x[others]) / z[others].sum(0)[:, None]
        assert means.std(0).max() < 1e-3
        edits = [
            ("residual:2", lambda x, e=eraser: torch.cat([x[:-1], e(x[-1:].double()).float()]))
        ]
        expected = oracle.margin(row, lambda _, edits=edits: edits).item()
        assert margins(store, "erase")[number] == pytest.approx(expected, abs=1e-3)


def test_with_no_signal_the_intervals_hold_zero(make):
    rng, held = np.random.default_rng(0), []
    for seed in range(40):
        pairs = np.array([rng.choice(np.arange(1, 250), 2, replace=False) for _ in range(25)])
        store = make(
            task_rows(25, seed).with_columns(answer=pairs[:, 0], foil=pairs[:, 1]), answer_ids=True
        )
        row = store.behaviour(ablate="mlp:1", to="zero", randoms=0).row(2, named=True)
        held += [row["low"] < 0 < row["high"], row["change_low"] < 0 < row["change_high"]]
    assert np.mean(held) >= 0.9


def test_counts_score_the_task_by_smoothed_trigrams(make, tiny):
    store = make(
        pl.DataFrame({"prompt": [" the big"], "answer": [" cat"]}),
        foil=None,
        counterfactual=None,
        corpus="task",
    )
    store.ingest(
        pl.DataFrame({"text": [" the big cat", " the big cat", " the big dog", " a big cat"]}),
        corpus="text",
    )
    found = store.behaviour(corpus="task", counts="text").filter(control="trigram-counts")
    unigram = (3 + 1) / (12 + store.sql("SELECT count(*) FROM tokens WHERE corpus = 'task'").item())
    bigram = (3 - 0.75) / 4 + 0.75 * 2 / 4 * unigram
    assert found["margin", "accuracy"].row(0) == pytest.approx(
        (np.log((2 - 0.75) / 3 + 0.75 * 2 / 3 * bigram), 1)
    )


def test_several_models_read_the_corpus_in_their_own_tokens(make, tiny, tmp_path):
    other = save_model(tmp_path / "other-step512", "llama", words=["other", "words"])
    store, direct = make(task_rows(30), corpus="t"), residb.open(tmp_path / "direct")
    direct.ingest(task_rows(30), model=other, **TASK)
    for command, arguments in (
        ("behaviour", []),
        ("trace", ["loss"]),
        ("probe_labels", ["animal"]),
    ):
        both = getattr(store, command)(*arguments, model=[tiny["neox"], other])
        alone = getattr(direct, command)(*arguments)
        assert both["model"].n_unique() == 2
        numbers = [name for name in alone.columns if alone[name].dtype.is_numeric()]
        np.testing.assert_allclose(both.filter(model=other)[numbers], alone[numbers], atol=1e-4)
    listed = store.sql("FROM models").filter(model=other)
    assert listed["step", "parameters"].row(0) == (512, plain_model(other).num_parameters())
    assert store.behaviour(model=tiny["neox"])["n"][0] == 30


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"answer": "nope"}, "no column 'nope'. Give --answer"),
        ({"answer": pl.lit("")}, {}, "row 1: its answer is empty"),
        ({"foil": "answer"}, {}, "is also its foil"),
        (
            {"answer": pl.lit(9999), "foil": pl.lit(1)},
            {"answer_ids": True},
            "outside the vocabulary",
        ),
        ({}, {"length": 5}, "never cut. Raise --length"),
    ],
)
def test_a_bad_task_is_refused_and_leaves_nothing(make, tmp_path, change, options, cause):
    with pytest.raises(residb.UserError, match=cause):
        make(task_rows(4).with_columns(**change), **options)
    assert not (tmp_path / "store").exists()


def test_bad_requests_are_refused_before_any_work(make, tmp_path, store):
    with pytest.raises(residb.UserError, match="is no task"):
        store.behaviour(metric="margin")
    rows = task_rows(4).with_columns(foil=pl.when(team=0).then("answer").otherwise("foil"))
    store = make(rows, counterfactual=None, skip_bad=True, corpus="t")
    assert "also its foil" in store.sql("FROM task_prompts WHERE document = 0")["reason"].item()
    mamba, before = save_model(tmp_path / "mamba", "mamba"), len(store.runs())
    for options, cause in (
        ({"ablate": "head:1.2"}, "run from 0 to 1"),
        ({"ablate": "head:7.0"}, "its blocks are 0 to 2"),
        ({"ablate": "head:0.0", "model": mamba}, "no attention"),
        ({"ablate": "mlp:0", "to": "counterfactual"}, "--counterfactual COLUMN"),
        ({"add": "head:0.0"}, "no one direction"),
    ):
        with pytest.raises(residb.UserError, match=cause):
            store.behaviour(corpus="t", **options)
    assert len(store.runs()) == before
    with pytest.raises(residb.UserError, match="reads at most 128"):
        make(task_rows(2).with_columns(answer=pl.lit(" we" * 125)), corpus="t").behaviour(
            corpus="t"
        )


def test_two_models_whose_folders_end_alike_both_keep_their_results(make, tmp_path):
    store = make(task_rows(6), corpus="t")
    models = [save_model(tmp_path / run / "final", "llama", words=[run]) for run in ("a", "b")]
    for _ in range(2):
        store.behaviour(model=models)
        found = store.sql("SELECT DISTINCT corpus, model FROM behaviour_summary ORDER BY model")
        assert found.rows() == [("t@final", models[0]), ("t@b/final", models[1])]
    with pytest.raises(residb.UserError, match="names no model"):
        store.behaviour(model=",")
