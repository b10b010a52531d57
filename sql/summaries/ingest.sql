SELECT * EXCLUDE (run), run FROM corpora
