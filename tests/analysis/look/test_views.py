"""Every view of `look` against plain Hugging Face with hooks, under several edits at once."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoTokenizer

import residb
from tests.analysis.tasks.oracle import Oracle
from tests.conftest import plain_model, snapshot

PROMPT, OTHER = " the big cat sat on the red", " the big dog sat in the red"
VECTOR = torch.randn(48, generator=torch.Generator().manual_seed(1))
EDITS = [
    residb.ablate("head:0.1", to="zero", at=[2, -1]),
    residb.add(VECTOR, "residual:1", norm=3, at="1-3"),
    residb.edit("mlp:1", lambda x: 2 * x, at=4),
]


def close(found, expected, tolerance=2e-4):
    assert len(found) > 0
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), atol=tolerance, rtol=2e-4)


@pytest.fixture(params=["neox", "gpt2 with BOS", "llama", "phi", "chat"])
def case(request, tiny, chat_model, tmp_path, on_each_device):
    """Phi is off the fast path. The chat template brings a BOS token, which is then position 0."""
    family, has_bos = request.param.split()[0], int("BOS" in request.param)
    folder = chat_model if (is_chat := family == "chat") else tiny[family]
    oracle, tokenizer = Oracle(folder, has_bos), AutoTokenizer.from_pretrained(folder)

    def ids_of(text):
        if is_chat:
            turns = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
            text = text.replace(text[len(tokenizer.bos_token) :][:4], year[0], 1)
        return tokenizer(text, add_special_tokens=False).input_ids

    def look(**more):
        how = {"model": folder, "bos": bool(has_bos) or None, "chat_template": is_chat}
        return residb.open(tmp_path / "store").look(PROMPT, **how | {"edits": EDITS} | more)

    year = ["".join(look().tokens()["text"][1:5])]  # residb gives every template one fixed date
    ids = ids_of(PROMPT)

    def at(*positions):
        def mask(x):
            return torch.isin(torch.arange(len(x)) - has_bos, torch.tensor(positions))[:, None]

        return mask

    edits = [
        ("head:0.1", lambda x: x * ~(at(2, len(ids) - 1)(x) & oracle.mask("head:0.1", 48))),
        ("residual:1", lambda x: x + 3 * VECTOR / VECTOR.norm() * at(1, 2, 3)(x)),
        ("mlp:1", lambda x: x + x * at(4)(x)),
    ]

    def read(name):
        seen = []
        oracle.logprobs(ids, [*edits, (name, lambda x: (seen.append(x), x)[1])])
        return seen[0][has_bos:]

    size = len(tokenizer)
    yield SimpleNamespace(**locals())
    assert not (tmp_path / "store").exists()


def test_next_tokens_and_signals(case):
    seen, oracle = case.look(), case.oracle
    edited, intact = (oracle.logprobs(case.ids, own)[case.has_bos :] for own in (case.edits, []))
    assert (edited[-1] - intact[-1]).abs().max() > 0.1
    rows, (probs, ids) = seen.next(), edited[-1, : case.size].exp().topk(10)
    assert rows.columns == ["rank", "token", "text", "prob", "intact_prob"]
    assert rows["token"].to_list() == ids.tolist()
    close(rows["prob"], probs)
    close(rows["intact_prob"], intact[-1, ids].exp())

    rows = seen.tokens("neuron:2.5")
    assert rows["token"].to_list() == case.ids
    close(rows["loss"][:-1], -edited[range(len(case.ids) - 1), case.ids[1:]])
    assert rows["loss"][-1] is None
    close(rows["entropy"], -(edited.exp() * edited).sum(1))
    close(rows["neuron:2.5"], case.read("neuron:2.5")[:, 5])


def test_lens_units_and_tensors(case):
    seen, model = case.look(), case.oracle.model
    body = model.base_model
    names = ("final_layer_norm", "ln_f", "norm", "final_layernorm")
    norm = next(getattr(body, name) for name in names if hasattr(body, name))
    residuals = torch.stack([case.read(f"residual:{depth}") for depth in range(4)])
    probs, ids = (
        model.get_output_embeddings()(norm(residuals)).softmax(-1)[..., : case.size].topk(3)
    )
    rows = seen.lens(3)
    assert rows.equals(rows.sort("depth", "position", "rank"))
    assert rows["token"].to_list() == ids.flatten().tolist()
    close(rows["prob"], probs.flatten())

    values, units = torch.cat([case.read(f"neuron:{block}.0") for block in range(3)], 1).topk(4)
    width, rows = case.read("neuron:0.0").shape[1], seen.units(k=4)
    close(rows["value"], values.flatten())
    names = ["neuron:{}.{}".format(*divmod(unit, width)) for unit in units.flatten().tolist()]
    assert rows["component"].to_list() == names

    for name in ("residual:1", "mlp:1", "attention:2"):
        close(seen.activations(name), case.read(name))
    close(seen.activations("head:0.1"), case.read("head:0.1")[:, 24:])


def test_attention(case):
    model, outputs = case.oracle.model, []
    with (
        model.register_forward_pre_hook(
            lambda _, args, keywords: (args, keywords | {"output_attentions": True}),
            with_kwargs=True,
        ),
        model.register_forward_hook(lambda *own: outputs.append(own[2])),
    ):
        case.oracle.logprobs(case.ids, case.edits)
    expected, rows = torch.cat(outputs[0].attentions).flatten(0, 1), case.look().attention()
    block, head = (rows["component"].str.slice(n, 1).cast(int).to_numpy() for n in (5, 7))
    cells = (rows[name].to_numpy() + case.has_bos for name in ("position", "key"))
    close(rows["weight"], expected[2 * block + head, *cells])
    assert rows["weight"].sum() == pytest.approx(6 * len(case.ids), rel=1e-4)
    alone = case.look().attention("head:2.1")
    close(alone["weight"], rows.filter(component="head:2.1")["weight"])


def test_text(case):
    def greedy(edits):
        ids = list(case.ids)
        while len(ids) < len(case.ids) + 5:
            if (token := case.oracle.logprobs(ids, edits)[-1, : case.size].argmax().item()) == 0:
                break
            ids.append(token)
        return ids[len(case.ids) :]

    seen = case.look()
    spelled = (seen.prompt.vocabulary.spellings(greedy(edits)) for edits in ([], case.edits))
    expected = [b"".join(own).decode(errors="backslashreplace") for own in spelled]
    assert seen.text(5)["text"].to_list() == expected


@pytest.mark.parametrize("is_patched", [False, True])
def test_parts_and_scores(case, is_patched):
    oracle, ids = case.oracle, case.ids
    if is_patched and not case.is_chat:
        seen = case.look(counterfactual=OTHER, answer=" one", foil=" two")
        answers, foils = ([case.ids_of(word)] for word in (" one", " two"))
    else:
        seen = case.look(counterfactual=OTHER if is_patched else None)
        answers, foils = [[oracle.logprobs(ids)[-1, : case.size].argmax().item()]], []
    row = {"prompt": ids, "answers": answers, "foils": foils}
    intact, edited = (oracle.margin(row, lambda _, own=own: own) for own in ([], case.edits))
    close(seen.scores()["margin"], [intact, edited])

    def effect(name, position=None):
        def edits(tail):
            width = 48
            other = torch.zeros(len(oracle.start + ids + tail), width)
            if is_patched:
                donor = []
                reading = (name, lambda y: (donor.append(y), y)[1])
                oracle.logprobs(case.ids_of(OTHER) + tail, [*case.edits, reading])
                other = donor[0]
            mask = oracle.mask(name, width) if position is None else case.at(position)(other)
            return [*case.edits, (name, lambda x: torch.where(mask, other, x))]

        return (oracle.margin(row, edits) - edited).item()

    rows = seen.parts()
    assert len(rows) == 6 + 3 + len(ids)
    for name in ("head:1.0", "head:2.1", "mlp:0", "mlp:2"):
        close(rows.filter(component=name)["effect"], [effect(name)], 2e-3)
    expected = [effect("residual:0", position) for position in range(len(ids))]
    close(rows.filter(component="embedding")["effect"], expected, 2e-3)


def test_views_share_one_pass_and_none_runs_unasked(tiny, tmp_path, monkeypatch):
    from ingest.model.language_model import Model

    store = residb.open(tmp_path)
    store.look(PROMPT, model=tiny["neox"]).tokens()
    passes, run = [], Model.run
    monkeypatch.setattr(Model, "run", lambda *own: (passes.append(1), run(*own))[1])
    seen = store.look(PROMPT, model=tiny["neox"])
    assert not passes
    seen.lens(), seen.next(), seen.tokens(), seen.activations("residual:2"), seen.lens(2)
    assert len(passes) == 1


def test_one_prompt_equals_a_task_with_the_same_flags(store, tiny):
    rows = {"prompt": [PROMPT, " a cat sat on a"], "other": [OTHER, " a dog sat on a"]}
    rows = pl.DataFrame(rows).with_columns(answer=pl.lit(" one two"), foil=pl.lit(" two"))
    columns = {"answer": "answer", "foil": "foil", "counterfactual": "other"}
    store.ingest(rows, text_column="prompt", **columns, corpus="task", model=tiny["neox"])
    flags = {"ablate": "head:1.*", "knockout": "head:2.0", "keys": "changed", "at": "-2,-1"}
    store.behaviour(corpus="task", to="counterfactual", randoms=0, **flags)
    expected = store.sql("FROM behaviour_scores WHERE document = 0 ORDER BY condition DESC")
    before = snapshot(store.folder.path)
    typed = {"answer": " one two", "foil": " two", "counterfactual": OTHER, "corpus": "task"}
    found = store.look(PROMPT, **typed, **flags).scores()
    assert found["condition"].to_list() == ["intact", expected["condition"][-1]]
    close(found["margin"], expected.filter(condition="intact").vstack(expected[-1])["margin"])
    assert snapshot(store.folder.path) == before


def test_stored_probes_erasers_latents_and_lenses(study, labelled):
    before = [snapshot(store.folder.path) for store in (study, labelled)]
    seen = study.look(PROMPT)
    residual, (row,) = seen.activations(1), study.sql(DIRECTION).to_dicts()
    expected = residual @ torch.tensor(study.vectors(study.sql(DIRECTION))[0]) + row["bias"]
    close(seen.tokens("probe:odd@1")["probe:odd@1"], expected, 2e-3)
    sae = study.sql("SELECT min(dictionary) FROM unit_statistics").item()
    for position, name, value in seen.units(sae=sae).drop("rank").rows()[::7]:
        assert seen.tokens(name)[name][position] == pytest.approx(value, abs=1e-4)
    tuned, plain = seen.lens(1, lens="tuned"), seen.lens(1)
    close(tuned.filter(depth=3)["prob"], plain.filter(depth=3)["prob"])
    assert not np.allclose(tuned.filter(depth=2)["prob"], plain.filter(depth=2)["prob"])

    erased = labelled.look(" the big cat", erase="label:animal@2").activations(2)
    intact = labelled.look(" the big cat").activations(2)
    assert (erased != intact).any(1).tolist() == [False, False, True]
    assert before == [snapshot(store.folder.path) for store in (study, labelled)]


DIRECTION = "FROM directions WHERE feature = 'odd' AND depth = 1"


def test_a_model_in_memory_stays_in_view_until_it_is_trained(tiny, tmp_path):
    model = plain_model(tiny["gpt2"])
    model.transformer.h[1].mlp.c_proj.weight.mul_(3)
    seen = residb.open(tmp_path).look(PROMPT, model=model)
    ids = seen.tokens()["token"].to_torch()[None]
    close(seen.next()["prob"], model(ids).logits[0, -1].softmax(0)[seen.next()["token"].to_list()])
    model.transformer.h[1].mlp.c_proj.weight.mul_(3)
    with pytest.raises(residb.UserError, match="have changed"):
        seen.units()


def test_the_default_norm_is_half_the_prompts_median(tiny, tmp_path):
    store = residb.open(tmp_path)
    intact = store.look(PROMPT, model=tiny["neox"]).activations(1)
    seen = store.look(PROMPT, model=tiny["neox"], edits=[residb.add(VECTOR, "residual:1")])
    half = np.median(intact[1:].norm(dim=1)) / 2
    assert (seen.activations(1) - intact).norm(dim=1).tolist() == pytest.approx([half] * 7, 0.05)
