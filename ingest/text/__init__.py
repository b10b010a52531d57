"""Files into documents, splits, tokens and n-gram counts."""
