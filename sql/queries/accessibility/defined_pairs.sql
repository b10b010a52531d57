-- The pairs of tokens at which each feature that is no bigram is ever present.
SELECT DISTINCT slot, a, b FROM positives WHERE slot IN (SELECT slot FROM wanted WHERE a IS NULL)
