import shutil
from itertools import count
from operator import attrgetter

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import residb
from analysis.signals import explain
from analysis.usage import ablation
from ingest.text.vocabulary import Vocabulary, detokenizer

pytestmark = pytest.mark.usefixtures("on_each_device")


def direction(case, kind):
    probe = torch.tensor(case.probe["vector"])
    return {
        "neuron": torch.eye(64)[5],
        "latent": case.weights["W_dec"][4],
        "probe": probe / probe.dot(probe),
        "vector": case.vector / case.vector.dot(case.vector),
        "unit": torch.eye(48)[7],
    }[kind]


@pytest.mark.parametrize("to", ["mean", "zero", -1.5])
def test_ablation_is_what_hooks_on_the_plain_model_give(case, tmp_path, to):
    store, query = case.copy(tmp_path), "FROM sequences WHERE sequence < 20"
    printed = store.usage(
        "ablation", *case.names.values(), to=to, split="all", sql=query, bos=case.bos, randoms=1
    )
    assert len(store.folder.current("ablation")[0].paths("effects")) > 1
    effects = store.sql("FROM ablation_effects ORDER BY sequence, position")
    randoms = dict(store.sql("SELECT signal, random_direction FROM stored.ablated_signals").rows())
    training = (
        [case.run(t)[1] for t in case.sequences.filter(split="train")["tokens"]]
        if to == "mean"
        else []
    )
    for kind, name in case.names.items():
        target = {"zero": case.probe["bias"] * (kind == "probe")}.get(to, to)
        if to == "mean":
            target = torch.cat([case.value(kind, own[kind][1:]) for own in training]).mean()
        own, random = direction(case, kind), torch.tensor(randoms[name])
        assert random.norm() == pytest.approx(1)
        scored = case.sequences.filter(pl.col("sequence") < 20, pl.col("tokens").list.len() > 2)
        if kind == "probe":
            scored = scored.filter(pl.col("split") != "train")
        assert set(effects.filter(signal=name)["sequence"]) == set(scored["sequence"])
        for sequence in scored["sequence"][[0, -1]]:
            rows, tokens = (
                effects.filter(signal=name, sequence=sequence),
                case.sequences["tokens"][sequence],
            )
            assert_allclose(rows["loss"], intact := case.losses(tokens), atol=1e-4)
            for column, step in (("change", own), ("random_change", own.norm() * random)):

                def edit(x, kind=kind, target=target, step=step):
                    return x + (target - case.value(kind, x))[:, None] * step

                assert_allclose(rows[column], case.losses(tokens, kind, edit) - intact, atol=5e-4)
        edited = effects.filter(effects["position"] > 0, signal=name)["change"]
        overall = printed.filter(signal=name, subset="all").row(0, named=True)
        assert edited.abs().max() > 0.01
        assert overall["change"] == pytest.approx(edited.mean(), abs=1e-6)
        assert overall["documents"] < 3 or overall["low"] < overall["change"]
    assert effects.filter(position=0)["change"].abs().max() < 1e-5


@pytest.mark.parametrize("kind", ["neuron", "latent", "vector"])
def test_steered_generation_is_that_of_whole_hooked_passes(case, kind):
    vocabulary = Vocabulary(case.model.name_or_path)
    prompt, step = vocabulary.encode([" the cat sat"])[0], direction(case, kind)

    def continued(norm):
        def edit(x):  # from the prompt's last token on
            return x + norm * step / step.norm() * (torch.arange(len(x)) >= 1)[:, None]

        tokens = list(prompt)
        for _ in range(8):
            tokens.append(int(case.run(tokens, kind, edit)[0][-1, : vocabulary.size].argmax()))
        return detokenizer(vocabulary.table())(tokens[3:])

    rows = case.store.steer(
        " the cat sat", signal=case.names[kind], norm=30, generate=8, bos=case.bos
    )
    assert rows["continuation"].to_list() == [continued(0), continued(30)]
    assert rows["continuation"].n_unique() == 2


def test_sampling_draws_the_same_numbers_with_and_without_the_edit(counted):
    def texts(seed):
        options = {"signal": "neuron:0.0", "norm": 0, "generate": 9, "temperature": 1}
        return set(counted.steer(" the", **options, seed=seed)["continuation"])

    assert len(texts(0)) == 1
    assert texts(0) == texts(0) != texts(1)


def test_a_hook_sets_a_signal_or_adds_the_sites_median_norm(cases):
    case, x = cases[False], torch.randn(2, 3, 48)
    site, edit = case.store.hook(feature=case.names["probe"], to=2.5, everywhere=True)
    assert site == "blocks.2.hook_resid_pre"
    assert_allclose(case.value("probe", edit(x).flatten(0, 1)), 2.5, atol=1e-4)
    found = [case.run(t)[1]["vector"][1:] for t in case.sequences.filter(split="train")["tokens"]]
    added = case.store.hook(feature=case.names["vector"])[1](x) - x
    median = np.median(torch.cat(found).norm(dim=1))
    assert_allclose(added.norm(dim=2), [[0, 0, median]] * 2, rtol=0.02)


@pytest.mark.parametrize(
    ("module", "job", "command", "fails_at"),
    [(ablation, "_ablate", "usage ablation", 0), (explain, "_explain", "explain", 1)],
)
def test_a_run_resumes_with_its_signals_in_another_order(
    store, tmp_path, monkeypatch, module, job, command, fails_at
):
    def run(store, *names):
        return attrgetter(command.replace(" ", "."))(store)(*names, tokens=1500)

    def interrupted(*arguments, own=getattr(module, job), calls=count()):  # noqa: B008
        if next(calls) == fails_at:
            raise KeyboardInterrupt
        return own(*arguments)

    monkeypatch.setattr(explain, "VALUES_AT_A_TIME", 1)
    fresh = residb.open(shutil.copytree(store.folder.path, tmp_path / "fresh"))
    expected = run(fresh, "neuron:1.5", "unit:3@1")
    monkeypatch.setattr(module, job, interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(store, "neuron:1.5", "unit:3@1")
    assert_frame_equal(run(store, "unit:3@1", "neuron:1.5"), expected)


def test_an_edit_after_the_last_block_is_refused(counted):
    with pytest.raises(residb.UserError, match="after the last block"):
        counted.usage.ablation("unit:0@ln_final.hook_normalized", to=50)
    with pytest.raises(residb.UserError, match="after the last block"):
        counted.steer(" the", feature="unit:0@unembed.hook_in", to=50)
