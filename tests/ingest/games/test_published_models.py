"""The published models of games load as they are, and give their oracles' logits."""

import json
import runpy
from pathlib import Path

import chess
import huggingface_hub
import numpy as np
import polars as pl
import pytest
import torch
from huggingface_hub.errors import EntryNotFoundError
from torch.nn import functional

import residb
from ingest.model import hub, small_gpts
from ingest.model.checkpoint import locate
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions
from tests.conftest import plain_model, predict
from tests.ingest.games.small_gpts import save_chess_gpt2, save_mingpt, save_nanogpt, save_their_sae

OTHELLO = "Baidicoot/Othello-GPT-Transformer-Lens"
TOKENS = torch.randint(1, 32, (3, 20), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def own_assets(tmp_path, monkeypatch):
    folder = tmp_path / "assets"
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", folder.joinpath)


def assert_gives(name, logits):
    model = Model(locate(str(name)), ModelOptions())
    assert model.stepper.usable
    torch.testing.assert_close(
        predict(model, TOKENS), logits[:, -1].log_softmax(-1), atol=1e-4, rtol=0
    )


def test_mingpt_gives_transformer_lenss_logits_from_the_hub_and_from_a_folder(
    tmp_path, monkeypatch
):
    from transformer_lens.model_bridge.sources import tl_legacy

    folder = save_mingpt(tmp_path / "snapshots" / "c0ffee")

    def download(_, file, **__):
        if not (folder / file).exists():
            raise EntryNotFoundError(file)
        return str(folder / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_files", lambda *_: ["final.pth"])
    monkeypatch.setattr(hub, "_download", hub._download.__wrapped__)
    logits = tl_legacy.boot(OTHELLO, device="cpu")(TOKENS).detach()
    assert_gives(OTHELLO, logits)
    assert_gives(folder, logits)
    assert (locate(OTHELLO).revision, locate(str(folder)).revision) == ("c0ffee", None)


def nanogpt_logits(w, tokens, heads=2):
    def layer(function, name, x, *shape):
        return function(x, *shape, w[f"{name}.weight"], w.get(f"{name}.bias"))

    x = w["wte.weight"][tokens] + w["wpe.weight"][: tokens.shape[1]]
    for h in ("h.0", "h.1"):
        normed = layer(functional.layer_norm, f"{h}.ln_1", x, x.shape[-1:])
        q, k, v = (
            layer(functional.linear, f"{h}.attn.c_attn", normed)
            .unflatten(2, (3, heads, -1))
            .permute(2, 0, 3, 1, 4)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        x = x + layer(functional.linear, f"{h}.attn.c_proj", mixed.flatten(2))
        normed = layer(functional.layer_norm, f"{h}.ln_2", x, x.shape[-1:])
        neurons = functional.gelu(layer(functional.linear, f"{h}.mlp.c_fc", normed))
        x = x + layer(functional.linear, f"{h}.mlp.c_proj", neurons)
    return layer(functional.layer_norm, "ln_f", x, x.shape[-1:]) @ w["wte.weight"].T


@pytest.mark.parametrize(("bias", "name"), [(False, "lichess.pt"), (True, "out")])
def test_nanogpt_loads_from_a_file_or_its_folder(tmp_path, bias, name):
    path = tmp_path / name if name.endswith(".pt") else tmp_path / name / "ckpt.pt"
    assert_gives(tmp_path / name, nanogpt_logits(save_nanogpt(path, bias=bias), TOKENS))


def test_a_nanogpt_of_text_takes_gpt2s_tokenizer(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(small_gpts, "GPT2_TOKENIZER", tiny["gpt2"])
    weights = save_nanogpt(path := tmp_path / "ckpt.pt", vocabulary=50_304)
    seen = residb.open(tmp_path / "store").look(" the cat sat", model=str(path))
    expected = nanogpt_logits(weights, torch.tensor([seen.prompt.tokens]))[0, -1].softmax(0)
    token, probability = seen.next()["token", "prob"].row(0)
    assert probability == pytest.approx(expected[token].item(), 1e-3)


def test_the_chess_model_needs_no_tokenizer(tmp_path):
    folder = save_chess_gpt2(tmp_path / "chess")
    assert_gives(folder, plain_model(folder)(TOKENS).logits)


def test_their_sae_of_othello_reads_the_centred_residual(tmp_path):
    store, model = residb.open(tmp_path / "store"), str(save_mingpt(tmp_path / "model"))
    store.games(tmp_path / "games.txt", count=40)
    store.ingest(tmp_path / "games.txt", game="othello", length=59)
    w = save_their_sae(tmp_path / "sae", OTHELLO, 0, 16)
    name = store.sae.import_(tmp_path / "sae", model=model)["dictionary"][0]
    first = {"sql": "SELECT 0 AS sequence"}
    store.trace(f"latent:{name}.0", **first)
    tokens = store.sql("SELECT tokens FROM sequences WHERE sequence = 0")["tokens"].to_list()
    x = plain_model(locate(model).folder)(
        torch.tensor(tokens), output_hidden_states=True
    ).hidden_states[1][0]
    expected = (
        (x - x.mean(1, keepdim=True) - w["bias"]) @ w["encoder.weight"][0] + w["encoder.bias"][0]
    ).relu()
    found = store.sql("SELECT value FROM signals ORDER BY position")["value"].to_torch()
    assert expected.any()
    torch.testing.assert_close(found.float(), expected, atol=2e-3, rtol=0)


def test_what_is_no_such_model_is_refused(tmp_path):
    torch.save({"model": Path("a")}, tmp_path / "pickled.pt")
    torch.save({"weights": torch.zeros(1)}, tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "other.pt").read_bytes()[:90])
    (tmp_path / "model.bin").touch()
    (save_mingpt(tmp_path / "empty") / "final.pth").unlink()
    config = save_mingpt(tmp_path / "solu") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"act_fn": "solu_ln"}))
    for name, cause in {
        "pickled.pt": "never runs a pickle",
        "other.pt": "it lacks 'model'",
        "cut.pt": "cannot be read as nanoGPT",
        "model.bin": "is a file",
        "empty": "lacks its weights",
        "solu": "only minGPT",
    }.items():
        with pytest.raises(residb.UserError, match=cause):
            locate(str(tmp_path / name))


@pytest.mark.long
@pytest.mark.parametrize("has_saes", [True, False])
def test_the_study_of_the_papers_table_runs_on_stand_ins(tmp_path, monkeypatch, capsys, has_saes):
    monkeypatch.syspath_prepend(STUDIES := Path(__file__).parents[3] / "studies")
    monkeypatch.setattr("page.STORES", tmp_path)
    study = runpy.run_path(str(STUDIES / "paper_games.py"))
    models = {
        "othello": save_mingpt(tmp_path / "o", 8),
        "chess": save_chess_gpt2(tmp_path / "c", 8),
    }
    for game in models:
        save_their_sae(tmp_path / "saes" / game, study[game.upper()], 5, 16)
    rng, games = np.random.default_rng(0), []
    for _ in range(60):
        board = chess.Board()
        while board.ply() < 30 and (moves := [*board.legal_moves]):
            board.push(moves[rng.integers(len(moves))])
        games.append(f"{chess.Board().variation_san(board.move_stack)} *\n\n")
    (pgn := tmp_path / "games.pgn").write_text("".join(games))
    sizes = {"games": 60, "tokens": 2560, "latents": 16, "batch": 64}
    names = {game: str(folder) for game, folder in models.items()}
    study["main"](pgn, saes=tmp_path / "saes" if has_saes else None, **names, **sizes)
    table = pl.read_csv(capsys.readouterr().out.encode()).drop_nulls("published")
    assert len(table) == 6
    assert table["coverage"].is_between(0.01, 1).all()
