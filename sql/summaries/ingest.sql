SELECT * EXCLUDE (run) FROM corpora
