"""The table of Karvonen et al. (2024), from their own models of Othello and chess.

It needs a GPU or their SAEs, so `make results` leaves it out. `--help` lists its arguments.
"""

import json
from pathlib import Path

import cyclopts
import polars as pl
from page import STORES, open_store

DEPTH, SCORED_GAMES, MOVES = 6, 10_000, 59
OTHELLO, CHESS = "Baidicoot/Othello-GPT-Transformer-Lens", "adamkarvonen/8LayerChessGPT2"
RECIPE = {"architecture": "standard", "anneal": "both", "sparsity": [0.02, 0.05, 0.1], "rate": 3e-4}
PUBLISHED = {
    "othello": {"sae": "0.78, 0.95", "random-weights": "0.41, 0.08", "probes": "0.99, 0.99"},
    "chess": {"sae": "0.48, 0.85", "random-weights": "0.11, 0.01", "probes": "0.98, 0.98"},
}
"""Othello's coverages of SAEs are multiplied by 1.5, as their code divides by 192, not 128."""


def their_saes(folder: Path, model: str) -> list[Path]:
    """Find those that read this model after block 5, but not those of its random weights."""
    trainers = {
        path.parent: json.loads(path.with_name("config.json").read_text("utf-8"))["trainer"]
        for path in sorted(folder.rglob("ae.pt"))
        if "random" not in str(path.relative_to(folder))
    }
    wanted = (model, DEPTH - 1)
    paths = [path for path, c in trainers.items() if (c.get("lm_name"), c.get("layer")) == wanted]
    if not paths:
        raise SystemExit(f"{folder} has no SAE of {model} after block {DEPTH - 1}.")
    return paths


def main(
    pgn: Path,
    *,
    saes: Path | None = None,
    othello: str = OTHELLO,
    chess: str = CHESS,
    games: int = 1_000_000,
    tokens: int = 300_000_000,
    latents: int = 4096,
    batch: int = 8192,
    dry_run: bool = False,
) -> None:
    """Print the best coverage and reconstruction as CSV, by the definitions of the authors' code.

    Args:
        pgn: Games of chess.
        saes: A folder with the authors' SAEs. Without it, six are trained for each game.
        othello: The model of Othello, if it is not to come from the hub.
        chess: The same for chess.
        games: The most games of each kind to train SAEs on. The first 10,000 are scored.
        tokens: The length of an SAE's training.
        latents: An SAE's size.
        batch: The positions in one step of training.
        dry_run: Print only what training the SAEs would cost.
    """
    tables = []
    games = min(games, SCORED_GAMES) if saes or dry_run else games
    for game, model, name in (("othello", othello, OTHELLO), ("chess", chess, CHESS)):
        store, source = open_store(f"paper-{game}"), pgn
        how = {"game": game, "reference_labels": True}
        if game == "othello":
            source, how["length"] = STORES / f"othello-{games}.txt", MOVES
            store.games(source, count=games)
        store.ingest(source, corpus="scored", max_documents=min(games, SCORED_GAMES), **how)
        if saes:
            paths = their_saes(saes, name)
            made = pl.concat(store.sae.import_(p, corpus="scored", model=model) for p in paths)
        else:
            store.ingest(source, corpus="training", max_documents=games, **how)
            sizes = {"depths": DEPTH, "latents": latents, "tokens": tokens, "batch": batch}
            made = store.sae.train(
                corpus="training", model=model, dry_run=dry_run, **RECIPE, **sizes
            )
        if not dry_run:
            scores = store.sae.score(
                sae=made["dictionary"], corpus="scored", model=model, variant="reference"
            )
            kind = pl.col("dictionary").replace(dict.fromkeys(made["dictionary"], "sae"))
            best = scores.group_by(kind, maintain_order=True).agg(
                pl.max("coverage", "reconstruction")
            )
            published = pl.col("dictionary").replace_strict(PUBLISHED[game], default=None)
            made = best.with_columns(published=published)
        tables.append(made.select(pl.lit(game).alias("game"), pl.all()))
    print(pl.concat(tables).write_csv(float_precision=3), end="")


if __name__ == "__main__":
    cyclopts.run(main)
