import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from analysis.methods.strongest import PLACE, pool_moments, strongest
from analysis.signals import top

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_top_and_the_statistics_are_those_of_all_activations(case, tmp_path, monkeypatch):
    monkeypatch.setattr(top, "WAITING_PLACES", 100)
    store = case.copy(tmp_path)
    store.top(site="blocks.1.mlp.hook_post", sae=case.sae, k=4, bos=case.bos)
    places = store.sql(
        "SELECT document, sequence, position FROM positions WHERE position > 0 ORDER BY ALL"
    )
    assert places["sequence"].n_unique() > places["document"].n_unique()
    found = [case.run(tokens)[1] for tokens in case.sequences["tokens"]]
    neurons, inputs = (torch.cat([own[kind][1:] for own in found]) for kind in ("neuron", "latent"))
    for condition, x in (("ISNULL", neurons), ("NOTNULL", case.latents(inputs))):
        statistics = store.sql(f"FROM unit_statistics WHERE dictionary {condition} ORDER BY unit")
        oracle = [x.mean(0), x.std(0, correction=0), (x > 0).float().mean(0), x.amax(0)]
        assert_allclose(
            statistics["mean", "sd", "active", "highest"].to_numpy().T, oracle, atol=1e-3
        )
        rows = store.sql(f"FROM top_activations WHERE dictionary {condition} ORDER BY unit, rank")
        for unit, values in enumerate(x.T):
            every = places.with_columns(value=values.numpy()).sort("value", descending=True)
            best = every.unique("document", keep="first", maintain_order=True).head(4)
            best = best.filter(pl.col("value") > 0) if x is not neurons else best
            own = rows.filter(unit=unit).join(
                every, ["sequence", "position"], maintain_order="left"
            )
            # Sequences that begin alike tie, so the values are compared, at the places named.
            assert_allclose(own["value"], best["value"], atol=1e-4)
            assert_allclose(own["value"], own["value_right"], atol=1e-4)
            assert own["document"].is_unique().all()
            assert own["rank"].to_list() == list(range(1, len(best) + 1))


def test_examples_from_top_and_from_a_trace_agree(cases, tmp_path):
    first, second = (cases[False].copy(tmp_path / name) for name in "ab")
    first.top(depth=2)
    first.trace("unit:5@2", tokens=100)
    second.trace("unit:5@2")
    rows = first.examples(feature="unit:5@2")
    assert_frame_equal(rows, second.examples(feature="unit:5@2"), abs_tol=1e-4)
    for row in rows.to_dicts():
        (around,) = first.sql("SELECT context(?, ?, 4)", [row["sequence"], row["position"]]).row(0)
        assert "{before}[{text}]{after}".format(**row).endswith(around)


def test_the_strongest_of_parts_are_the_strongest_of_the_whole():
    rng = np.random.default_rng(0)
    places = np.zeros((30, 60), PLACE)
    places["value"], places["sequence"] = rng.integers(9, size=places.shape), np.arange(60)
    places["document"] = places["sequence"] // 4
    parts = [strongest([part], 5) for part in np.array_split(places[:, rng.permutation(60)], 7, 1)]
    for found, row in zip(strongest(parts, 5), places, strict=True):
        firsts = {}
        for place in sorted(row.tolist(), key=lambda place: (-place[0], place[2])):
            firsts.setdefault(place[1], place)
        assert found.tolist() == [*firsts.values()][:5]


def test_pooled_moments_survive_a_large_mean():
    x, pooled = 1e8 + np.random.default_rng(0).normal(size=(100, 1)), np.zeros((4, 1))
    for part in np.split(x, [3, 40]):
        own = [[len(part)], part.mean(0), part.var(0) * len(part), (part > 0).sum(0)]
        pooled = pool_moments(pooled, np.array(own))
    assert_allclose(pooled[:, 0], [100, x.mean(), 100 * x.var(), 100], rtol=1e-6)


def test_examples_come_from_the_most_text_that_was_read_alike(store):
    def strongest():
        return store.examples(feature="neuron:1.5", k=5)["value"].to_list()

    store.top(site="blocks.1.mlp.hook_post", k=3, tokens=3000)
    found = strongest()
    store.trace("neuron:1.5", tokens=60)
    assert (strongest(), len(found)) == (found, 3)
    highest = store.trace("neuron:1.5", tokens=60, bos=True)["highest"].item()
    assert strongest()[0] == pytest.approx(highest)
