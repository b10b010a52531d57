"""How much of the Othello board can be read with no model at all?"""

import numpy as np
import polars as pl
from page import STORES, open_store, table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

GAMES, MOVES = 1500, 59

store = open_store("othello-controls")
store.games(STORES / "othello-controls.txt", count=GAMES, seed=1)
store.ingest(STORES / "othello-controls.txt", game="othello", length=MOVES)
games = store.sql(
    "SELECT sequence, split, tokens FROM sequences WHERE len(tokens) = ? ORDER BY 1", [MOVES]
)
true = store.sql("FROM board_properties").join(games.with_row_index("game"), "sequence")
board = np.zeros((len(games), MOVES, 128), bool)
board[true["game"], true["position"], true["property"].rank("dense") - 1] = True

# For each square, whether it was played an even or an odd number of moves ago. That knows no flips.
played = np.zeros((len(games), MOVES, 2, 61), np.float32)
for move, squares in enumerate(np.array(games["tokens"].to_list()).T):
    for later in range(move, MOVES):
        played[np.arange(len(games)), later, (later - move) % 2, squares] = 1

(x, y), (x_test, y_test) = (
    (played[chosen, 1:].reshape(-1, 122), board[chosen, 1:].reshape(-1, 128))
    for chosen in ((games["split"] == split).to_numpy() for split in ("train", "test"))
)
said = {
    "A latent that is always on": np.ones_like(y_test),
    "Logistic regression on who first played each square": np.column_stack(
        [
            LogisticRegression(max_iter=300).fit(x[::3], column[::3]).predict(x_test)
            for column in y.T
        ]
    ),
}
coverages = [f1_score(y_test, predicted, average="macro") for predicted in said.values()]
table("othello-controls", pl.DataFrame({"Control": [*said], "Coverage": coverages}))
