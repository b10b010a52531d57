"""Board games as corpora: their rules, their files, and the models that play them."""
