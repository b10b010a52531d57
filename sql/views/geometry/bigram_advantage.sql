-- How much a bigram tells of the next token beyond its second token alone (3.3.5).
-- Key: corpus, model, method, a, b
-- method: model feeds it just (a, b) and (b). empirical uses the counts, and is biased upward
--   for rare bigrams.
-- unweighted: KL(p(c | a, b) || p(c | b)) in nats. Null if nothing ever follows the bigram.
--   Without --bos, a model with rotary positions gives 0 for a repeated token.
-- weighted: That times the bigram's frequency.
-- rank: The bigram's rank by count.
WITH latest AS (
    SELECT * REPLACE (if(unweighted < 0, 0, unweighted) AS unweighted)
    FROM stored.advantages
    QUALIFY is_latest(precedence, corpus, model, method, a, b)
)
SELECT
    run, corpus, model, method, a, b, a_text, b_text,
    unweighted, unweighted * frequency AS weighted, count, rank
FROM latest JOIN bigrams USING (corpus, a, b)
