SELECT depth, control, bigrams, pair_share, attested_norm, unattested_norm, ratio, low, high, reliability, distinct_codes, run
FROM pair_summary WHERE run IN getvariable('asked') ORDER BY control, depth
