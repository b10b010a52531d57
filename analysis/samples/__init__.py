"""Which positions of a corpus take part in a study of features, and what follows them."""
