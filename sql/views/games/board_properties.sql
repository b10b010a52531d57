-- One property that is true of the board at a position of a game. In Othello, position p is the
-- board after move p, from 0. In chess it is one of the first 20 full stops, with White to move.
-- Key: corpus, sequence, position, property
-- property: Such as d4:mine or e2:white_pawn. It is also the name of a feature. Mine is the
--   player who moves next, or the one who did not make the last move of the game.
SELECT b.corpus, sequence, position, property
FROM stored.boards b JOIN stored.board_names n USING (run, piece)
WHERE (squares >> square) & 1 = 1
