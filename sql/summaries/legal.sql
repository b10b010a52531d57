SELECT * EXCLUDE (run) FROM legal_moves
