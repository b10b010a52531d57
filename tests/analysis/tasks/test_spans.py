"""Spans as positions, in pairs of unequal length, against plain hooks."""

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose

import residb
from ingest.model.checkpoint import locate
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import activation
from ingest.model.language_model import UNEDITED, Model
from ingest.model.options import ModelOptions
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.conftest import WORDS

pytestmark = pytest.mark.usefixtures("on_each_device")

TEMPLATES = {
    "template": " {opening} {who} sat {end}",
    "counterfactual_template": " {opening} {whom} sat {end}",
}


def uneven_rows(count=4, seed=0):
    """The span `who` has one to three tokens, and as many or not in the counterfactual."""
    rng = np.random.default_rng(seed)

    def words(sizes):
        return [" ".join(rng.choice(WORDS, sizes[n % len(sizes)])) for n in range(count)]

    fields = {"opening": [2, 1], "who": [1, 3, 2, 2], "whom": [3, 1, 2, 1], "end": [1, 2, 3]}
    rows = pl.DataFrame({name: words(sizes) for name, sizes in fields.items()})
    return rows.with_columns(answer=pl.lit(" big cat"), foil=pl.lit(" two"))


@pytest.fixture
def uneven(make):
    def ingest(model=None, count=4, **options):
        return make(
            uneven_rows(count), model, text_column=None, counterfactual=None, **TEMPLATES | options
        )

    return ingest


def spans_of(store):
    return {
        (d, side, span): (a, b)
        for d, side, span, a, b in store.sql(
            "SELECT document, side, span, start, stop FROM spans"
        ).rows()
    }


def paired(spans, document, item, bos):
    """The positions of an item in the prompt, and their partners in the counterfactual."""
    name, _, end = item.partition(".")
    own, other = ([*range(*spans[document, side, name])] for side in ("prompt", "counterfactual"))
    if end:
        own, other = (side[:1] if end == "first" else side[-1:] for side in (own, other))
    other = ([other[0]] * len(own) + other)[-len(own) :]
    return torch.tensor(own) + bos, torch.tensor(other) + bos


@pytest.mark.parametrize(("family", "bos"), [("gpt2", True), ("llama", False), ("phi", False)])
def test_patching_by_span_is_what_hooks_give_on_pairs_of_unequal_length(uneven, tiny, family, bos):
    store, oracle = uneven(tiny[family]), Oracle(tiny[family], bos)
    items = ["who", "who.first", "who.last", "after-who", "end"]
    store.patch(over="residual:1,head:1.1", by="span", at=items, bos=bos)
    rows, spans = prompts_of(store), spans_of(store)
    assert spans[1, "prompt", "who"] == (1, 4)
    for name, item, effect, n in store.sql(
        "SELECT component, span, effect, n FROM patch_effects"
    ).rows():
        changes = []
        for row in rows:
            own, partners = paired(spans, row["document"], item, bos)
            other = oracle.activations(row["counterfactual"], name)[partners]

            def patch(x, own=own, other=other, name=name):
                return x.index_copy(0, own, torch.where(oracle.mask(name, 48), other, x[own]))

            changes.append(oracle.margin(row, lambda _, e=[(name, patch)]: e) - oracle.margin(row))
        assert (effect, n) == (pytest.approx(np.mean(changes), abs=3e-4), 4), (name, item)


def test_a_window_patches_neighbouring_blocks_together(uneven):
    store = uneven()
    rows = store.patch(over="mlps", by="span", at="who.last", window=3)
    together = store.behaviour(ablate="mlp:0-2", to="counterfactual", at="who.last", randoms=0)
    assert rows.filter(component="mlp:1")["effect"].item() == pytest.approx(
        together["change"][2], abs=1e-4
    )


def test_a_pass_that_stops_at_the_embedding_leaves_the_next_one_alone(tiny):
    model, sites = (
        Model(locate(tiny["gpt2"]), ModelOptions()),
        ["hook_embed", "blocks.1.hook_mlp_out"],
    )

    def read(lines, site):
        return model.collect(Passages.of([[1, 2, 3]] * lines), UNEDITED, [activation(site)])[0]

    expected = read(2, sites[1])
    read(3, sites[0])
    assert torch.equal(read(2, sites[1]), expected)


def test_noise_has_three_deviations_and_depends_on_the_text_alone(uneven, tiny):
    store, oracle = uneven(count=8, counterfactual_template=None), Oracle(tiny["neox"])
    seen = []

    def noting(x, other):
        seen.append(other - x)
        return x

    store.behaviour(noise="who", edits=residb.edit("residual:0", noting, at="who"), randoms=0)
    spans = spans_of(store)
    embedded = [
        oracle.activations(row["prompt"], "residual:0")[
            slice(*spans[row["document"], "prompt", "who"])
        ]
        for row in prompts_of(store)
    ]
    assert torch.cat(seen).std().item() == pytest.approx(
        3 * torch.cat(embedded).std().item(), rel=0.1
    )
    table = store.behaviour(noise="who")
    restored = store.patch(over="residual:0", by="span", noise="who", direction="restore")
    effects = dict(restored["span", "effect"].rows())
    assert effects["who"] == pytest.approx(-table["change"][1], abs=1e-4)
    assert effects["end"] == pytest.approx(0, abs=1e-4)
    assert store.behaviour(noise="who", seed=1)["change"][1] != table["change"][1]


def test_at_chooses_what_is_captured_and_pooled(uneven, tiny):
    store, oracle = uneven(count=40, template=" {opening} {who} sat {end}"), Oracle(tiny["neox"])
    spans, rows = spans_of(store), prompts_of(store)
    store.capture(depths=1, at="who.last")
    captured = store.sql("FROM activations ORDER BY sequence")
    assert captured["position"].to_list() == [spans[n, "prompt", "who"][1] - 1 for n in range(40)]
    label = "SELECT document, document % 2 AS value FROM documents"
    store.probe_labels(
        "odd",
        sql=label,
        depths=1,
        at="who",
        pool="mean",
        method="mean-difference",
        drop_outliers=False,
    )
    means = torch.stack(
        [
            oracle.activations(r["prompt"], "residual:1")[slice(*spans[n, "prompt", "who"])].mean(0)
            for n, r in enumerate(rows)
        ]
    )
    found = torch.tensor(store.sql("SELECT vector FROM directions").item())
    assert torch.cosine_similarity(found, means[1::2].mean(0) - means[::2].mean(0), 0) > 0.999


def test_a_heads_attention_between_spans_is_hugging_faces(uneven, tiny):
    store, oracle = uneven(), Oracle(tiny["neox"])
    store.heads(bos=True)
    spans, weights = spans_of(store), []
    for row in prompts_of(store):
        pattern = oracle.model(
            torch.tensor([[0, *row["prompt"]]]), output_attentions=True
        ).attentions[1]
        weights.append(pattern[0, 1, -1, 1:][slice(*spans[row["document"], "prompt", "who"])].sum())
    found = store.sql("FROM span_attention").filter(component="head:1.1", source="last", span="who")
    assert_allclose(found["weight"], np.mean(weights), atol=1e-5)


def test_rows_that_lack_a_span_are_counted_and_left_out(make, caplog):
    rows = {
        "prompt": [" we sat we ran", " we sat it ran", " it ran it sat"],
        "s": ["we", "we", "it"],
    }
    rows = pl.DataFrame(rows).with_columns(answer=pl.lit(" one"))
    store = make(rows, spans="s", foil=None, counterfactual=None)
    assert store.behaviour(ablate="mlp:0", to="zero", at="s2", randoms=0)["n"].to_list() == [3, 2]
    assert "1 of 3 rows lack s2" in caplog.text


def test_a_position_is_named_by_its_token_only_if_nearly_all_prompts_have_it(make):
    rows = uneven_rows(12).with_columns(
        prompt=" " + pl.col("opening") + " cat " + pl.col("end") + " by",
        other=" " + pl.col("opening") + " dog " + pl.col("end") + " by",
    )
    (store := make(rows)).patch(over="residual", by="position")
    (drawn,) = store.chart("patch_positions").to_dict()["datasets"].values()
    names = {row["position_text"] for row in drawn}
    assert sum("by" in name for name in names) == 1
    assert not any("cat" in name for name in names)
