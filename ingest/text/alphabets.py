"""The tokens of Othello and chess, which stand in for a model's tokenizer."""

SQUARES = [f"{file}{rank}" for rank in "12345678" for file in "abcdefgh"]
"""Square i is bit i of a bitboard."""
ALPHABETS = {
    "othello": ["<pad>", *(name for name in SQUARES if name not in ("d4", "e4", "d5", "e5"))],
    "chess": list(" #+-.0123456789;=BKNOQRabcdefghx"),
}
"""The token ids of the published OthelloGPT and ChessGPT."""
PREFIX = "game:"
"""`game:othello` stands for a game's alphabet wherever a model's tokenizer would."""
