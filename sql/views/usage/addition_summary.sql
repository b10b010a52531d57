-- How often adding a vector moves the target the way the feature would (table 4.1).
-- Key: corpus, model, site, negatives, targets, norm, vector_kind
-- run: The latest of the runs behind the row.
-- features: How many features took part.
-- logprob_up, rank_down: The shares of them whose target's mean log-probability rose, and whose
--   median rank fell, against no intervention.
-- logprob_up_vs_random, rank_down_vs_random: The same against random vectors of that norm.
-- gain, gain_low, gain_high: The mean rise in log-probability, in nats, with a 95% interval
--   over the features, of which those that share a token count as dependent. Null for under 3.
-- gain_vs_random, gain_vs_random_low, gain_vs_random_high: The same against the random vectors.
WITH effects AS (FROM addition_effects JOIN (SELECT run, precedence, settings FROM runs) USING (run)),
shares AS (
    SELECT
        arg_max(run, precedence) AS run,
        corpus, model, site, depth, negatives, targets, norm, vector_kind,
        count(*) AS features,
        count(DISTINCT settings) > 1 AS mixed,
        avg((logprob > base_logprob)::INTEGER) AS logprob_up,
        avg((rank < base_rank)::INTEGER) AS rank_down,
        avg((logprob > random_logprob)::INTEGER) AS logprob_up_vs_random,
        avg((rank < random_rank)::INTEGER) AS rank_down_vs_random,
        avg(logprob - base_logprob) AS gain,
        avg(logprob - random_logprob) AS gain_vs_random
    FROM effects GROUP BY ALL
),
gains AS (
    SELECT
        struct_pack(corpus, model, site, negatives, targets, norm, vector_kind, over_random) AS study,
        logprob - if(over_random, random_logprob, base_logprob) AS x, [a, b] AS clusters
    FROM effects, unnest([false, true]) t(over_random)
),
intervals AS (
    SELECT
        * EXCLUDE (over_random, low, high),
        max(low) FILTER (NOT over_random) AS gain_low,
        max(high) FILTER (NOT over_random) AS gain_high,
        max(low) FILTER (over_random) AS gain_vs_random_low,
        max(high) FILTER (over_random) AS gain_vs_random_high
    FROM mean_interval_by('gains') GROUP BY ALL
)
FROM shares LEFT JOIN intervals USING (corpus, model, site, negatives, targets, norm, vector_kind)
