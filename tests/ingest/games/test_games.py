import gzip
import lzma
import shutil

import chess
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import residb
from ingest.games import gpt, othello
from ingest.games.options import TrainOptions
from ingest.games.training_games import legal_next_moves, training_games
from ingest.text.alphabets import ALPHABETS, SQUARES
from tests.conftest import plain_model

PASSING = "d3c3b3b2f5a3a1c1e3"
"""Black has no move after c1, so White plays e3 too."""
PGN = """[Event "One"]

1. e4 {a comment; with e9} e5 (1... c5 2. Nf3) 2. Nf3!? $1 Nc6 3. Bb5 a6 4. O-O 1-0

[Event "Two"]

1. f3 e5 2. g4 Qh4# 0-1
"""


def flips(board, square, side):
    """The oracle: Othello on a dictionary, a square at a time."""
    found = []
    for dx, dy in [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]:
        run, name = [], square
        while board.get(name := chr(ord(name[0]) + dx) + chr(ord(name[1]) + dy)) == -side:
            run.append(name)
        found += run if board.get(name) == side else []
    return [] if square in board else found


def play(line):
    """After each move: the board, who moves next, and that player's moves."""
    board, side = {"d5": 1, "e4": 1, "d4": -1, "e5": -1}, 1
    for move in (line[i : i + 2] for i in range(0, len(line), 2)):
        flipped = flips(board, move, side)
        assert flipped
        board = board | dict.fromkeys([move, *flipped], side)
        moves = {s: [name for name in SQUARES if flips(board, name, s)] for s in (1, -1)}
        side = side if moves[side] and not moves[-side] else -side
        yield board, side, moves[side]


def games_in(tmp_path, text, game="othello", name="games.txt", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    store = residb.open(tmp_path / f"store-{len(list(tmp_path.iterdir()))}")
    store.ingest(tmp_path / name, game=game, corpus="games", **options)
    return store


def properties(store):
    return set(store.sql("SELECT sequence, position, property FROM board_properties").rows())


def test_perft_to_depth_8():
    boards, counts = othello.Boards.start(1), []
    for _ in range(8):
        legal = boards.legal()
        assert legal.all()  # the first pass comes at depth 9
        parent, square = np.nonzero(legal[:, None] & othello.bit(np.arange(64)))
        boards = othello.Boards(*(part[parent] for part in vars(boards).values()))
        boards = boards.play(othello.bit(square))
        counts.append(len(parent))
    assert counts == [4, 12, 56, 244, 1396, 8200, 55092, 390216]


@pytest.mark.parametrize("parity", [False, True])
def test_boards_equal_a_plain_replay_also_after_a_pass(tmp_path, parity):
    residb.open(tmp_path / "unused").games(tmp_path / "random.txt", count=12, seed=3)
    lines = [PASSING, *(tmp_path / "random.txt").read_text().split()]
    assert [side for _, side, _ in play(PASSING)][6:8] == [-1, -1]
    assert not any(list(play(line))[-1][2] for line in lines[1:])  # random games are played out
    expected = {
        (game, position, f"{square}:{'mine' if owner == mine else 'yours'}")
        for game, line in enumerate(lines)
        for position, (board, side, _) in enumerate(play(line))
        for mine in [(-1) ** (position + 1) if parity else side]
        for square, owner in board.items()
    }
    assert properties(games_in(tmp_path, "\n".join(lines), reference_labels=parity)) == expected


def test_random_moves_are_drawn_evenly():
    first = othello.random_games(2000, np.random.default_rng(0))[:, 0]
    assert np.unique(first, return_counts=True)[1] == pytest.approx([500] * 4, abs=70)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffF5 D6 C3\r\n\r\n  \r\nd3c3"),
        ("a.txt", "f5\td6\tc3 \rD3C3\r"),
        ("a.txt.xz", lzma.compress(b"f5d6c3\nd3c3\n")),
    ],
)
def test_games_as_people_save_them(tmp_path, name, content):
    rows = games_in(tmp_path, content, name=name).sql("SELECT tokens FROM sequences")
    assert rows["tokens"].to_list() == [[34, 40, 19], [20, 19]]


@pytest.mark.parametrize(
    ("game", "text", "cause"),
    [
        ("othello", "f5d6\n\nf5d6a1", r"games.txt, game 2 \(line 3\), move 3: 'a1' is illegal"),
        ("othello", "f5d6\nf5f5", "game 2 .*move 2: 'f5' is illegal"),
        ("othello", "f5d6\nf5z9", "move 2: 'z9' is no square"),
        ("othello", "f5d6\nf5d", "move 2: 'd' is no square"),
        ("chess", "1. e4 *\n\n1. e4 e5 2. Ke3 *", r"games.txt, game 2: move 2\.Ke3 is illegal"),
        ("chess", "1. e4 *\n\n1. e4 e9 *", "game 2: at move 1, 'e9' is no move"),
        ("chess", "1. e4 *\n\n1. Sf3 *", "game 2: at move 1, 'Sf3' is no move"),
        ("chess", "1. e4 *\n\n1. e4 e5 1-0 1. d4 *", "game 2: .* follows the result"),
        ("chess", "1. e4 *\n\n1. e4 e5\n1. d4 d5", "game 2: at move 2, '1.' is out of turn"),
        ("chess", "1. e4 *\n\n1. e4 e5\n\n3. d4 d5 *", "game 2: at move 2, '3.' is out of turn"),
        ("chess", "1. e4 *\n\n1. ♘f3 *", "game 2: at move 1, '♘f3' is no move"),
        ("chess", "1. e4 *\n\n1. e4 -- 2. d4 *", "game 2: move 1...-- is illegal"),
        ("chess", '1. e4 *\n\n[FEN "k7/8/8/8/8/8/8/K7 w - - 0 1"]\n\n1. Kb1 *', "set-up position"),
    ],
)
def test_a_bad_game_is_named_or_counted(tmp_path, game, text, cause):
    with pytest.raises(residb.UserError, match=cause):
        games_in(tmp_path, text, game)
    kept = games_in(tmp_path, text, game, skip_bad=True).sql("FROM corpora")
    assert kept.select("sequences", "skipped_bad").row(0) == (1, 1)


@pytest.mark.parametrize("hide", [False, True])
def test_chess_text_and_boards(tmp_path, hide):
    saved = gzip.compress(("\ufeff" + PGN.replace("\n", "\r\n")).encode())
    store = games_in(tmp_path, saved, "chess", "games.pgn.gz", reference_labels=hide)
    rows = store.sql("SELECT tokens FROM sequences ORDER BY sequence")["tokens"]
    texts = ["".join(ALPHABETS["chess"][token] for token in row) for row in rows]
    assert texts == [";1.e4 e5 2.Nf3 Nc6 3.Bb5 a6 4.O-O", ";1.f3 e5 2.g4 Qh4#"]
    expected = set()
    for game, text in enumerate(texts):
        for stop in (i for i, character in enumerate(text) if character == "."):
            board = chess.Board()
            for word in text[1:stop].split()[:-1]:
                board.push_san(word.split(".")[-1])
            for square, piece in board.piece_map().items():
                name = f"{chess.COLOR_NAMES[piece.color]}_{chess.piece_name(piece.piece_type)}"
                if not (hide and chess.Board().piece_at(square) == piece):
                    expected.add((game, stop, f"{chess.square_name(square)}:{name}"))
    assert properties(store) == expected


def test_the_legal_rate_equals_a_direct_count(arcade):
    (name, rate), hits = arcade.sql("SELECT model, legal_rate FROM legal_moves").row(0), []
    model = plain_model(name)
    for tokens in arcade.sql("FROM sequences WHERE split = 'test'")["tokens"]:
        guesses = model(torch.tensor([tokens.to_list()])).logits[0].argmax(-1)
        states = play("".join(ALPHABETS["othello"][token] for token in tokens))
        pairs = zip(guesses, states, strict=True)
        hits += [ALPHABETS["othello"][guess] in moves for guess, (*_, moves) in pairs if moves]
    assert 0 < rate == pytest.approx(np.mean(hits))


def test_fresh_games_are_legal_and_their_targets_are_the_legal_moves(arcade):
    corpus, names = arcade.folder.current("ingest")[0], np.array(ALPHABETS["othello"])
    _, read = training_games(corpus, TrainOptions("folder", games=9))
    games, stored = read(0, 6), arcade.sql("SELECT tokens FROM sequences")["tokens"].to_list()
    for tokens, targets in zip(games, legal_next_moves(games), strict=True):
        assert tokens.tolist() not in stored
        expected = [set(moves) for *_, moves in play("".join(names[tokens]))]
        assert [set(names[own]) for own in targets[: len(tokens)]] == expected


def test_turn_heads_start_on_the_moves_of_one_player_each(arcade):
    options = TrainOptions("folder", layers=2, width=64, heads=4, turn_heads=True)
    model = gpt._new_gpt(arcade.folder.current("ingest")[0], options)
    model.set_attn_implementation("eager")
    (tokens,) = arcade.sql("SELECT tokens[:40] FROM sequences LIMIT 1").row(0)
    for weights in model(torch.tensor([tokens]), output_attentions=True).attentions:
        on_own_moves = weights[0, :, -1, 1::2].sum(-1)
        assert on_own_moves.tolist() == pytest.approx([1, 0, 1, 0], abs=0.02)


@pytest.mark.parametrize(
    "data",
    [
        {"epochs": 3},
        {"games": 320, "targets": "legal", "mlp_width": 24, "turn_heads": True},
        {"games": 320, "dtype": "bfloat16"},
    ],
)
def test_training_learns_and_resumes_to_the_same_weights(arcade, tmp_path, monkeypatch, data):
    monkeypatch.setattr(gpt, "SHARD_STEPS", 10)
    options = {"layers": 1, "width": 16, "heads": 2, "batch": 8} | data
    whole, cut = (residb.open(shutil.copytree(arcade.folder.path, tmp_path / n)) for n in "ab")
    whole.train(tmp_path / "whole", **options)
    losses = whole.sql("FROM training_losses QUALIFY max(games) OVER (PARTITION BY run) > 200")
    assert losses.sort("games")["loss"][-1] < losses.sort("games")["loss"][0] - 0.1

    step, steps = gpt.Muon.step, []

    def failing(self):
        steps.append(None)
        if len(steps) == 25:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(gpt.Muon, "step", failing)
    with pytest.raises(KeyboardInterrupt):
        cut.train(tmp_path / "cut", **options)
    cut.train(tmp_path / "cut", **options)
    assert len(steps) == -(-losses["games"].max() // 8) + 5
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "cut"))
    )
    with pytest.raises(residb.UserError, match="already holds"):
        cut.train(tmp_path / "cut", **options, seed=1)


def test_bfloat16_trains_as_float32_does_but_for_rounding(arcade, tmp_path):
    store = residb.open(shutil.copytree(arcade.folder.path, tmp_path / "store"))
    for dtype in ("float32", "bfloat16"):
        store.train(tmp_path / dtype, layers=1, width=16, heads=2, batch=8, games=160, dtype=dtype)
    exact, rounded = store.sql("SELECT loss FROM training_losses WHERE games = 160")["loss"]
    assert 0 < abs(exact - rounded) < 0.01
    weights = load_file(tmp_path / "bfloat16/model.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.float32}


def test_a_board_property_is_an_ordinary_feature(arcade, tmp_path, tiny):
    store = residb.open(shutil.copytree(arcade.folder.path, tmp_path / "store"))
    (expected,) = store.sql(
        "SELECT count(*) FROM board_properties JOIN sequences USING (sequence) "
        "WHERE property = 'd4:mine' AND split = 'test' AND position > 0"
    ).row(0)
    scores = store.sql("FROM probe_scores WHERE feature = 'd4:mine' AND eval_set = 'natural'")
    assert scores["positives"].item() == expected
    store.usage("erasure", feature="d4:mine", depth=1, positives=100, context="document")
    assert store.sql("FROM erasers")["mean_gap"].item() < 1e-6
    with pytest.raises(residb.UserError, match="a model of othello has 61"):
        store.probe(model=tiny["neox"])


def test_chess_is_scored_only_where_there_is_a_board(tmp_path):
    rng, games = np.random.default_rng(0), []
    for _ in range(100):
        board = chess.Board()
        while len(board.move_stack) < 10 and (moves := list(board.legal_moves)):
            board.push(moves[rng.integers(len(moves))])
        games.append(chess.Board().variation_san(board.move_stack) + " *")
    store = games_in(tmp_path, "\n\n".join(games), "chess")
    assert store.train(tmp_path / "gpt", layers=1, width=16, heads=2)["weak"].item()
    store.sae("train", latents=16, sparsity=4, tokens=640, batch=32)
    store.sae("score", feature="e2:white_pawn", controls=["probes", "token"])
    (boards,) = store.sql("SELECT 5 * count(*) FROM sequences WHERE split = 'test'").row(0)
    assert store.sql("FROM probe_scores WHERE eval_set = 'natural'")["rows"].item() == boards
    stops = store.sql("FROM latent_scores WHERE dictionary = 'token' AND split = 'test'")
    assert set(stops["fired"]) == {boards}
    assert store.sql("FROM latent_scores WHERE split = 'test'")["fired"].max() == boards
    store.usage("loss", feature="e2:white_pawn", depth=1)
    assert store.sql("FROM loss_effects")["positions"].item() == boards


TAGS = '[Event "a"]\n[Result "*"]\n\n'


@pytest.mark.parametrize(
    "first",
    [
        TAGS + "1. e4 e5 +/- 2. Nf3 ± Nc6 N = *\n\n",
        TAGS + "1 e4 e5 2 Nf3 Nc6 *\n",
        TAGS + "1. e4 e5 2. Nf3 (2. d4 -- 3. c3) (2. f4 Z0) 2... Nc6 *\n\n\ufeff",
        TAGS + '\n\n1. e4\n\n1... e5\n\n2. Nf3 {a\n\n[b "c"]\n1. d4 *} Nc6\n\n*\n\n',
        "e4 e5 Nf3 Nc6\n\n",
        "; notes\n1.e4 e5 2.Nf3 Nc6 1/2-1/2 {drawn}\n",
    ],
)
@pytest.mark.parametrize("second", [TAGS + "1. d4 *", "1. d4"])
def test_pgn_as_people_write_it(tmp_path, first, second):
    rows = games_in(tmp_path, first + second, "chess").sql("FROM sequences ORDER BY sequence")
    texts = ["".join(ALPHABETS["chess"][token] for token in row) for row in rows["tokens"]]
    assert texts == [";1.e4 e5 2.Nf3 Nc6", ";1.d4"]
