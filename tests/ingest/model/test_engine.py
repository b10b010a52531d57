"""The engine's shortcuts against plain Hugging Face, which reads each text alone and whole."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ingest.model.engine import batches, planning, sharing
from ingest.model.engine.buffers import Buffers
from ingest.model.engine.edits import Edit, add, patch, transform
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Readout, activation, loss
from ingest.model.sites import Part, Site
from tests.conftest import plain_model, save_model
from tests.ingest.model.test_families import CLOSE, hooked
from tests.ingest.model.test_model import VECTOR, load

FAMILIES = ["neox", "gpt2", "mistral", "gemma2", "phi"]


def ragged(seed, count=12, shared=0):
    rng = np.random.default_rng(seed)
    start = rng.integers(1, 250, shared)
    return [np.append(start, rng.integers(1, 250, rng.integers(3, 14))) for _ in range(count)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("bos", "shared"), [(False, 0), (True, 9)])
def test_edits_with_a_mask_and_a_value_for_each_passage(tmp_path, monkeypatch, family, bos, shared):
    monkeypatch.setitem(planning.BATCH_TOKENS, "cpu", 150)
    monkeypatch.setattr(sharing, "LEAST_SAVING", 1)
    plain, model = plain_model(folder := save_model(tmp_path, family)), load(folder, bos=bos)
    texts, rng = ragged(0, shared=shared), np.random.default_rng(1)
    vectors = torch.tensor(rng.normal(size=(len(texts), 48)), dtype=torch.float32)
    masks = [
        [
            (np.arange(len(text)) >= len(text) - back) & (rng.random(len(text)) < 0.7)
            for text in texts
        ]
        for back in (1, 3, 3, 13)
    ]
    conditions = [
        [add(Site(1, Part.INPUT), vectors, batches.chosen(np.concatenate(mask)))] for mask in masks
    ]
    (finals,) = model.collect(Passages.of(texts), [[], *conditions], [activation(model.final)])
    for number, text in enumerate(texts):
        tokens = torch.tensor([[0] * bos + [*text]])
        for found, mask in zip(finals, [[0 * t for t in texts], *masks], strict=True):
            shift = torch.tensor([0] * bos + mask[number].tolist())[:, None] * vectors[number]
            expected = hooked(plain, tokens, 1, lambda x, shift=shift: x + shift)[1][0, -1]
            assert_close(model.log_probs(found[number, None])[0], expected, **CLOSE)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_branch_of_a_tree_sees_another(tmp_path, family):
    plain, model = plain_model(folder := save_model(tmp_path, family)), load(folder, bos=True)
    trees = [ragged(seed, 3) for seed in range(4)]
    packed = [np.concatenate(tree) for tree in trees]
    ends = [np.cumsum([*map(len, tree)]) for tree in trees]
    reach = [
        np.repeat([e[2], e[1], e[2]], [*map(len, t)]) for e, t in zip(ends, trees, strict=True)
    ]
    passages = replace(
        Passages.of(packed, (np.arange(4).repeat(2), np.concatenate([e[1:] - 1 for e in ends]))),
        reach=np.concatenate(reach),
        prompt_lengths=np.array([e[0] for e in ends]),
    )
    conditions = [[], [add(Site(1, Part.INPUT), VECTOR)]]
    (finals,) = model.collect(passages, conditions, [activation(model.final)])
    paths = [(trunk, branch) for trunk, *branches in trees for branch in branches]
    for row, (trunk, branch) in enumerate(paths):
        tokens = torch.tensor([[0, *trunk, *branch]])
        shift = (torch.arange(tokens.shape[1]) == len(trunk))[:, None] * VECTOR
        expected = [hooked(plain, tokens, 1, lambda x, s=s: x + s)[1][0, -1] for s in (0, shift)]
        assert_close(model.log_probs(finals[:, row]), torch.stack(expected), **CLOSE)


@pytest.mark.parametrize("family", FAMILIES)
def test_patterns_heads_and_gradients_are_hugging_faces(tmp_path, family):
    plain, model = plain_model(folder := save_model(tmp_path, family)), load(folder)
    texts, site = (
        [np.array([5, 9, 2, 77, 31, 8, 120, 6]), np.array([7, 1, 30])],
        Site(1, Part.INPUT),
    )
    head = Site(1, Part.PATTERN, 1)
    (pattern,) = model.collect(Passages.of(texts[:1]), [[]], [activation(head)])
    tokens = torch.tensor(texts[0])[None]
    assert_close(
        pattern[0, 0], plain(tokens, output_attentions=True).attentions[1][0, 1, -1], **CLOSE
    )

    def of_target(reading):
        return model.unembedding(reading.at(model.final)).log_softmax(-1)[..., 3]

    def summed(reading):
        real = reading.put(reading.cells.window.real[..., None])
        return (reading.gradient(site) * real).sum(2)

    gradient = Readout([], summed, "passage", [site], gradient_of=Readout([model.final], of_target))
    ((found,),) = model.collect(Passages.of(texts), [[]], [gradient])
    for text, ours in zip(texts, found, strict=True):
        shift = torch.zeros(48, requires_grad=True)
        hooked(plain, torch.tensor(text)[None], 1, lambda x, s=shift: x + s)[1][0, -1, 3].backward()
        assert_close(ours, shift.grad, **CLOSE)


def test_patching_the_whole_residual_gives_the_counterfactual(tiny):
    model, texts = load(tiny["llama"]), ragged(0)
    others = [np.append(text[:-2], [4, 5]) for text in texts]
    passages = replace(Passages.of(texts), counterfactuals=Passages.of(others))
    readouts = [loss(model, np.full(len(texts), 3))]
    ((patched,),) = model.collect(passages, [[patch(Site(1, Part.INPUT))]], readouts)
    assert_close(patched, model.collect(Passages.of(others), [[]], readouts)[0][0], **CLOSE)


def test_earlier_blocks_and_positions_run_once_for_all_conditions(tiny):
    model, cells = load(tiny["gpt2"]), [0, 0, 0]

    def count(block):
        return lambda x: cells.__setitem__(block, cells[block] + x.shape[0] * x.shape[1])

    conditions = [[add(Site(1, Part.INPUT), n * VECTOR)] for n in range(10)]
    with model.hooked([(Site(block, Part.INPUT), count(block)) for block in range(3)]):
        model.collect(
            Passages.of(np.arange(80).reshape(4, 20)), conditions, [activation(model.final)]
        )
    assert cells == [80, 80 + 40, 80 + 40]


@pytest.mark.parametrize("family", ["llama", "neox", "phi"])
def test_an_edit_that_mixes_positions_sees_the_whole_text(tiny, monkeypatch, family):
    monkeypatch.setattr(sharing, "LEAST_SAVING", 1)
    plain, model, texts = plain_model(tiny[family]), load(tiny[family]), ragged(0, shared=5)
    copying = transform(Site(1, Part.INPUT), lambda x: x.roll(1, 1), batches.last)
    (finals,) = model.collect(Passages.of(texts), [[], [copying]], [activation(model.final)])
    assert (finals[1] - finals[0]).norm(dim=1).min() > 0.1
    for text, found in zip(texts, finals[1], strict=True):
        tokens = torch.tensor(text)[None]
        expected = hooked(plain, tokens, 1, lambda x: torch.cat([x[:, :-1], x[:, -2:-1]], 1))[1]
        assert_close(model.log_probs(found[None])[0], expected[0, -1], **CLOSE)


@pytest.mark.parametrize("family", FAMILIES)
def test_counterfactuals_of_other_lengths_under_edits_of_their_own(tmp_path, monkeypatch, family):
    monkeypatch.setattr(sharing, "LEAST_SAVING", 1)
    plain, model = plain_model(folder := save_model(tmp_path, family)), load(folder)
    texts, site = ragged(0, shared=6), Site(1, Part.INPUT)
    others = [np.append(texts[0][:6], text) for text in ragged(1)]
    given = [add(site, VECTOR, batches.last)]
    passages = replace(
        Passages.of(texts), counterfactuals=replace(Passages.of(others), edits=given)
    )

    def third(batch):
        return np.full(batch.tokens.shape, 2)

    def from_third(x, cells):
        return cells.counterfactual(site, partners=third)

    by_third = Edit(site, from_third, batches.last, (site,), is_pointwise=True, partners=(third,))
    for edit, column in ((patch(site, batches.last), -1), (by_third, 2)):
        ((finals,),) = model.collect(passages, [[edit]], [activation(model.final)])
        for text, other, found in zip(texts, others, finals, strict=True):
            states = plain(torch.tensor(other)[None], output_hidden_states=True).hidden_states
            taken = states[1][:, column, None] + VECTOR * (column == -1)
            tokens = torch.tensor(text)[None]
            expected = hooked(plain, tokens, 1, lambda x, t=taken: torch.cat([x[:, :-1], t], 1))[1]
            assert_close(model.log_probs(found[None])[0], expected[0, -1], **CLOSE)


def test_a_buffer_is_handed_out_again_only_once_no_view_of_it_is_left():
    buffers, like = Buffers(), torch.zeros(1, dtype=torch.float16)
    first = buffers.like(like, (1, 8, 4))
    place, view = first.data_ptr(), first[0].numpy()
    del first
    second = buffers.like(like, (1, 8, 4))
    assert second.data_ptr() != place
    del view
    assert buffers.like(like, (1, 7, 4)).data_ptr() == place
