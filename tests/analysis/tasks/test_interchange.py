"""Trained and untrained subspaces, against plain autograd and a planted variable."""

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import residb
from analysis.interchange.das import swap
from analysis.interchange.options import InterchangeOptions
from analysis.interchange.places import find_places
from analysis.interventions.metrics import FOIL_LOSS
from analysis.tasks.documents import Prompts
from analysis.tasks.task import find_task
from ingest.model.engine import training
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_spans import TEMPLATES, paired, spans_of, uneven_rows
from tests.conftest import TASK, WORDS, plain_model, save_model, task_rows
from tests.ingest.model.test_families import blocks_of

QUICK = {"steps": 5, "randoms": 1, "depths": 1}


def split(rows, training):
    is_trained_on = pl.int_range(pl.len()) < training
    return rows.with_columns(
        part=pl.when(is_trained_on).then(pl.lit("train")).otherwise(pl.lit("test"))
    )


@pytest.mark.parametrize("family", ["neox", "llama", "phi"])
def test_gradients_are_plain_autograds(make, tmp_path, family):
    folder = save_model(tmp_path / "model", family)
    rows = uneven_rows().with_columns(answer="foil", foil="answer")
    store = make(rows, folder, text_column=None, counterfactual=None, **TEMPLATES)
    options = InterchangeOptions(at="who,end.last", depths=(0, 1, 2, 3), over=["head:1.1"])
    task, oracle, spans = find_task(store.folder, options), Oracle(folder), spans_of(store)
    places, model = (
        find_places(store.folder, task, options.depths, options.over, options.at),
        task.model_config.load(),
    )
    prompts = Prompts(task, task.rows, is_paired=True)
    starts = [torch.randn(2, place.width, generator=torch.manual_seed(0)) for place in places]
    ours = [start.clone().requires_grad_() for start in starts]
    conditions = [[swap(prompts, *pair)] for pair in zip(places, ours, strict=True)]
    loss = FOIL_LOSS.readout(model, prompts)
    training.add_gradients(model, prompts.passages, np.arange(4), conditions, loss, {}, 1000)
    for place, start, found in zip(places, starts, ours, strict=True):
        rows, name = start.clone().requires_grad_(), place.component.name
        for row in prompts_of(store):
            own, partners = paired(spans, row["document"], place.at.words, False)
            other = oracle.activations(row["counterfactual"], name)[partners]
            basis = torch.linalg.qr(rows.T)[0].T
            basis = basis @ torch.eye(other.shape[1])[oracle.mask(name, other.shape[1])]
            edit = name, lambda x, i=own, o=other, a=basis: x.index_add(0, i, (o - x[i]) @ a.T @ a)
            (-oracle.side(row["prompt"], row["foils"], lambda _, e=edit: [e]) / 4).backward()
        assert_allclose(found.grad, rows.grad, atol=2e-4, rtol=2e-3, err_msg=place.name)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A model that holds the animal in coordinate 0, and reads its answer from there."""
    folder = tmp_path_factory.mktemp("planted")
    model = plain_model(save_model(folder / "model", "llama"))
    store, rng = residb.open(folder / "store"), np.random.default_rng(0)
    rows = task_rows(100)
    starts = pl.Series([" " + " ".join(rng.choice(WORDS[:6], 5)) for _ in range(100)])
    other = pl.col("animal").replace({"cat": "dog", "dog": "cat"})
    rows = rows.with_columns(prompt=starts + " " + pl.col("animal"), other=starts + " " + other)
    store.ingest(rows, **TASK, corpus="task", model=folder / "model")
    cat, dog, one, two = (
        store.sql("SELECT token_id(?)", [f" {w}"]).item() for w in ("cat", "dog", "one", "two")
    )
    for block in blocks_of(model):
        block.self_attn.o_proj.weight.zero_()
        block.mlp.down_proj.weight.zero_()
    embeddings, unembedding = model.get_input_embeddings().weight, model.lm_head.weight
    embeddings[dog] = embeddings[cat]
    embeddings[[cat, dog], 0] = torch.tensor([0.5, -0.5])
    unembedding.zero_()[[one, two], 0] = torch.tensor([1.0, -1])
    model.save_pretrained(folder / "model")
    store.interchange("animal", depths=1, rate=0.02, randoms=4, controls="random-weights")
    return store


def test_a_planted_subspace_is_found(planted):
    rows = planted.sql("FROM interchange_effects WHERE control = 'none'")
    effects, flipped = (dict(rows["method", name].rows()) for name in ("effect", "flipped"))
    (vector,) = planted.vectors(planted.sql("FROM directions WHERE kind = 'das'"))
    assert vector[0] < -0.98  # it points to the last class, which is dog
    for method in ("das", "probe", "mean"):
        assert effects[method] == pytest.approx(effects["whole"], rel=0.03)
    assert (flipped["das"], flipped["whole"], flipped["random"]) == (1, 1, 0)
    assert set(rows["probe_accuracy"]) == {1}
    assert planted.sql("FROM findings")["verdict"].to_list() == ["shown"] * 4
    assert rows.filter(method="das")["selectivity_low"].item() > 0
    assert set(planted.sql("FROM interchange_effects")["control"]) == {
        "none",
        "arbitrary",
        "random-weights",
    }


def test_a_trained_subspace_is_a_direction_in_every_command(make, tiny, tmp_path):
    store = make(split(task_rows(40), 30), corpus="task", spans="animal")
    store.ingest(task_rows(5, seed=3), **TASK, corpus="another", model=tiny["neox"])
    named = {"corpus": "task", "split_column": "part", "at": "last", "methods": "das"}
    for rank, name, where in (
        (1, "das:last@1", {}),
        (3, "das:last@head:1.1", {"over": "head:1.1", "depths": ()}),
    ):
        found = store.interchange(**named, **QUICK | where, rank=rank)
        effect = store.sql("FROM interchange_effects", run=found["run"][0]).filter(
            method="das", control="none"
        )
        swapped = {"ablate": name, "to": "counterfactual", "at": "last", "randoms": 0}
        row = store.behaviour(corpus="task", **swapped).row(2, named=True)
        assert (row["n"], row["change"]) == (10, pytest.approx(effect["effect"].item(), abs=1e-4))
        assert store.behaviour(corpus="another", **swapped)["n"][2] == 5
        assert len(store.promotes(name, corpus="task", k=2)) == 2 * rank
        assert store.trace(name, corpus="another")["positions"].item() > 0
        query = f"FROM directions WHERE run = '{store.folder.current('subspaces')[-1].id}'"
        store.export(query, tmp_path / "basis.npy")
        basis = np.load(tmp_path / "basis.npy")
        assert_allclose(basis @ basis.T, np.eye(rank), atol=1e-5)
    assert not basis[:, :24].any()
    store.probe_labels("animal", corpus="task", depths=1)
    assert store.similar(feature="das:last@1", corpus="task")["feature"].to_list() == [
        "label:animal"
    ]
    assert store.similar(feature="das:last@head:1.1", corpus="task")["axis"].n_unique() == 3


def test_changing_the_held_out_prompts_changes_no_subspace(make):
    vectors = []
    for seed in (1, 2):
        store = make(split(pl.concat([task_rows(30), task_rows(12, seed)]), 30), spans="animal")
        store.interchange("animal", split_column="part", **QUICK)
        (run,) = store.folder.current("subspaces")
        vectors.append({path.name: path.read_bytes() for path in run.folder.glob("*.safetensors")})
    assert vectors[0] == vectors[1]
    assert len(vectors[0]) == 2


def test_full_rank_is_whole_and_a_site_learns_what_it_would_alone(make):
    store = make(uneven_rows(30), text_column=None, counterfactual=None, **TEMPLATES)
    store.interchange(at="who", rank=48, **QUICK)
    effects = store.sql("FROM interchange_effects WHERE control = 'none'")["effect"]
    assert_allclose(effects, effects[0], atol=1e-3)
    assert (len(effects), abs(effects[0]) > 0.01) == (3, True)
    query = "SELECT vector FROM directions WHERE feature = 'das:who.last@1'"
    store.interchange(at="who.last", **QUICK)
    alone = store.sql(query).item()
    store.interchange(**QUICK | {"depths": "0-2"})
    assert_allclose(store.sql(query).item(), alone, atol=1e-4)


def test_training_resumes_where_it_was_stopped(make, monkeypatch, tmp_path):
    store, steps, add = make(task_rows(30)), [], training.add_gradients
    whole = residb.open(tmp_path / "whole")
    whole.ingest(task_rows(30), **TASK, model=store.sql("SELECT tokenizer FROM corpora").item())
    expected = whole.interchange(**QUICK)

    def dying(*arguments):
        steps.append(None)
        if len(steps) == 4:
            raise KeyboardInterrupt
        add(*arguments)

    monkeypatch.setattr(training, "SAVED_EVERY", 2)
    monkeypatch.setattr(training, "add_gradients", dying)
    with pytest.raises(KeyboardInterrupt):
        store.interchange(**QUICK)
    assert_frame_equal(store.interchange(**QUICK).drop("run"), expected.drop("run"))
    assert len(steps) == 4 + 3 + 5


@pytest.mark.parametrize(
    ("count", "ingest", "options", "cause"),
    [
        (30, {"counterfactual": None}, {}, "has no counterfactuals"),
        (30, {}, {"label": "pair"}, "share their 'pair' with their counterfactuals"),
        (30, {}, {"rank": 49}, "has 48 dimensions"),
        (30, {}, {"methods": "probe"}, "needs a label"),
        (2, {}, {}, "too few prompts"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(make, count, ingest, options, cause):
    rows = task_rows(count).with_columns(pair=pl.col("team") % 2)
    mirrored = rows.with_columns(prompt="other", other="prompt", answer="foil", foil="answer")
    store = make(pl.concat([rows, mirrored]), **ingest)
    with pytest.raises(residb.UserError, match=cause):
        store.interchange(**options)
    assert store.runs()["kind"].to_list() == ["ingest"]


def test_a_label_that_a_query_defined_is_swapped_like_its_column(make):
    store, quick = make(task_rows(30)), {"depths": 2, "methods": "mean,probe"}
    query = "SELECT document, fields ->> 'animal' AS value FROM documents"
    store.probe_labels("pet", sql=query, depths=2, controls="none")
    by_query, by_column = (
        store.interchange(label, **quick).drop("run", "label") for label in ("pet", "animal")
    )
    assert_frame_equal(by_query, by_column, rel_tol=1e-9, abs_tol=1e-12)
    store.probe_labels("pet", sql=query.replace("fields", "fields "), depths=1, controls="none")
    with pytest.raises(residb.UserError, match="several definitions"):
        store.interchange("pet", **quick)
