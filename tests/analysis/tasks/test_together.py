"""Edits in combination, and results that must not depend on names, order or history."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import residb
from analysis.dictionary.stored import find_sae, on_device
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_behaviour import margins
from tests.conftest import WORDS, save_model, task_rows

VECTORS = np.random.default_rng(0).standard_normal((3, 48)).astype(np.float32) + 1


def test_directions_swap_their_span_whatever_their_names(make, tiny, tmp_path):
    store, oracle = make(task_rows(5)), Oracle(tiny["neox"])
    basis, tables = torch.linalg.qr(torch.tensor(VECTORS[:2]).T)[0], []

    def swapping(row):
        other = oracle.activations(row["counterfactual"], "residual:1")
        return [("residual:1", lambda x: x + (other - x) @ basis @ basis.T)]

    expected = [
        oracle.margin(row, lambda _, r=row: swapping(r)).item() for row in prompts_of(store)
    ]
    for names in ("ab", "zy"):
        for name, vector in zip(names, VECTORS, strict=False):
            store.put(name, vector)
        listed = [f"vector:{name}@1" for name in names]
        tables.append(store.behaviour(ablate=listed, to="counterfactual", name=names, randoms=3))
        assert_allclose(margins(store, names), expected, atol=3e-4)
    assert_frame_equal(*(table.drop("condition", "run") for table in tables), abs_tol=1e-5)
    np.save(tmp_path / "span.npy", VECTORS[:2])
    store.behaviour(ablate=f"vector:{tmp_path}/span.npy@1", to="counterfactual", name="matrix")
    assert_allclose(margins(store, "matrix"), expected, atol=3e-4)


def test_an_sae_encodes_once_for_all_its_latents(make, tiny):
    store, oracle = make(task_rows(40)), Oracle(tiny["neox"])
    name = store.sae.train(depth=1, latents=16, sparsity=6, tokens=320, batch=16)["dictionary"][0]
    sae = on_device(find_sae(store.folder, name), torch.device("cpu"))
    store.behaviour(ablate=[f"latent:{name}.{index}" for index in range(10)], to="zero", randoms=0)

    def zeroing(x):
        latents = sae.encode(x)[:, :10]
        return x - latents @ sae.decoder_rows(torch.arange(10)) * sae.normaliser(x)[1]

    rows = prompts_of(store)[:4]
    expected = [oracle.margin(row, lambda _: [("residual:1", zeroing)]).item() for row in rows]
    assert_allclose(margins(store, "ablate")[:4], expected, atol=3e-4)


def test_an_ablation_comes_before_an_addition_in_any_order(make, tiny):
    store, oracle = make(task_rows(4)), Oracle(tiny["neox"])
    one, two = (torch.tensor(vector / np.linalg.norm(vector)) for vector in VECTORS[:2])
    edits = [residb.add(two, "residual:1", norm=3), residb.ablate(one, "residual:1", to="zero")]
    both = [("residual:1", lambda x: x - (x @ one)[:, None] * one + 3 * two)]
    expected = [oracle.margin(row, lambda _: both).item() for row in prompts_of(store)]
    runs = {store.behaviour(edits=own, name="both")["run"][0] for own in (edits, edits[::-1])}
    assert len(runs) == 1
    assert_allclose(margins(store, "both"), expected, atol=3e-4)


def test_an_erasure_does_not_depend_on_earlier_probes_and_its_interval_includes_the_fit(
    make, tmp_path
):
    used = make(task_rows(60))
    fresh = residb.open(shutil.copytree(used.folder.path, tmp_path / "fresh"))
    used.probe_labels("animal", depths=2, pool="mean")
    tables = [store.behaviour(erase="label:animal@2", randoms=2) for store in (used, fresh)]
    assert_frame_equal(*tables)
    row = tables[0].row(2, named=True)
    assert row["condition"] == "erase label:animal@2 at last"
    refits = used.sql(
        "SELECT avg(change) FROM behaviour_measurements WHERE control = 'refit' GROUP BY draw"
    )
    reach = 2.776 * refits.to_series().std(ddof=0) * 2
    assert min(row["change"] - row["change_low"], row["change_high"] - row["change"]) > 0.99 * reach


def test_patch_and_behaviour_give_one_experiment_one_interval(make):
    store = make(task_rows(30))
    patched = store.patch(over="head:1.1", group_by="team").row(0, named=True)
    edited = store.behaviour(ablate="head:1.1", to="counterfactual", group_by="team", randoms=0)
    expected = edited["change", "change_low", "change_high"].row(2)
    assert (patched["effect"], patched["low"], patched["high"]) == pytest.approx(expected, abs=2e-3)


def test_a_change_stands_beside_its_own_intact_row(make):
    store = make(task_rows(8))
    store.behaviour(ablate="head:1.0", randoms=0)
    store.behaviour(bos=True)
    assert set(store.sql("FROM behaviour_summary")["condition"]) == {"intact", "counterfactual"}
    store.behaviour()
    rows = store.sql("FROM behaviour_summary")
    assert len(rows) == 3
    assert_allclose(rows["margin"] - rows["change"], rows.filter(condition="intact")["margin"][0])


def test_about_a_fifth_is_held_out_even_if_all_prompts_share_a_counterfactual(make):
    rng = np.random.default_rng(0)
    prompts = [" " + " ".join(rng.choice(WORDS, 6)) for _ in range(50)]
    rows = pl.DataFrame({"prompt": prompts, "part": ["train"] * 35 + ["test"] * 15})
    shared = {"other": " we sat on a big red", "answer": " one", "foil": " two"}
    store = make(rows.with_columns(**{key: pl.lit(text) for key, text in shared.items()}))
    cheap = {"sizes": 2, "randoms": 0, "check": 0, "method": "attribution"}
    assert store.circuit(**cheap)["n"].item() == 10
    assert store.circuit(**cheap, split_column="part")["n"].item() == 15


def test_wording_that_most_documents_share_does_not_merge_them(make):
    rng, wording = np.random.default_rng(0), " " + " ".join(WORDS * 2)
    prompts = [wording + " " + " ".join(rng.choice(WORDS, 3)) for _ in range(30)]
    rows = task_rows(30).with_columns(prompt=pl.Series(prompts))
    (store := make(rows, counterfactual=None)).behaviour()
    assert store.sql("SELECT groups FROM behaviour_summary").item() == len(set(prompts))


def test_the_empty_circuit_is_0_even_if_the_last_tokens_differ(make, tmp_path):
    rows = task_rows(40).with_columns(
        prompt=pl.col("prompt") + " by", other=pl.col("prompt") + " we"
    )
    rows = rows.with_columns(answer=pl.lit(" one"), foil=pl.lit(" two"))
    for family in ("gpt2", "phi"):
        store = make(rows, save_model(tmp_path / family, family))
        found = store.circuit(sizes=[0, 10], randoms=0, check=0, method="attribution")
        assert found["faithfulness"].to_list() == pytest.approx([0, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ablate": "head:1.0"}, "A mean over one prompt"),
        ({"ablate": ""}, "names nothing"),
        ({"model": ","}, "names no model"),
        ({"ablate": "mlp:0", "randoms": 10**9}, "--randoms must be"),
        ({"metric": "margins"}, "Did you mean margin"),
    ],
)
def test_a_request_that_would_mean_nothing_is_refused(make, options, cause):
    store = make(task_rows(1))
    with pytest.raises(residb.UserError, match=cause):
        store.behaviour(**options)
    assert store.runs()["kind"].to_list() == ["ingest"]


def test_a_lone_surrogate_is_refused_and_so_are_too_many_foils(make, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"prompt": " we", "answer": " a\\ud83d"}\n')
    with pytest.raises(residb.UserError, match="surrogate"):
        make(path, foil=None, counterfactual=None)
    foils = pl.Series([[f" {number:05}" for number in range(20_000)]])
    with pytest.raises(residb.UserError, match="is the limit"):
        make(task_rows(1).with_columns(foil=foils)).behaviour()
