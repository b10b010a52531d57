-- One feature that was asked for: a set of positions in a corpus.
-- Key: corpus, feature
-- kind: bigram, trigram, sql, labels or board.
-- count: The positions from 1 on at which it is present.
-- rank: A bigram's rank by count.
WITH latest AS (
    FROM stored.features QUALIFY is_latest(precedence, corpus, feature)
)
SELECT corpus, feature, kind, a, b, text, latest.count, rank
FROM latest LEFT JOIN stored.bigram_counts USING (corpus, a, b)
