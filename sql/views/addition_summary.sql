-- How often adding a vector moves the target the way the feature would (table 4.1).
-- Key: corpus, model, site, negatives, targets, norm, vector_kind
-- run: The latest of the runs behind the row.
-- features: How many features took part.
-- logprob_up, rank_down: The shares of them whose target's mean log-probability rose, and whose
--   median rank fell, against no intervention.
-- logprob_up_vs_random, rank_down_vs_random: The same against random vectors of that norm.
-- gain, gain_low, gain_high: The mean rise in log-probability, in nats, with a 95% bootstrap
--   interval over the features.
-- gain_vs_random, gain_vs_random_low, gain_vs_random_high: The same against the random vectors.
WITH effects AS (FROM addition_effects JOIN (SELECT run, chosen_at, settings FROM runs) USING (run)),
shares AS (
    SELECT
        arg_max(run, chosen_at) AS run,
        corpus, model, site, depth, negatives, targets, norm, vector_kind,
        count(*) AS features,
        count(DISTINCT settings) > 1 AS mixed,
        avg((logprob > base_logprob)::INTEGER) AS logprob_up,
        avg((rank < base_rank)::INTEGER) AS rank_down,
        avg((logprob > random_logprob)::INTEGER) AS logprob_up_vs_random,
        avg((rank < random_rank)::INTEGER) AS rank_down_vs_random,
        list(logprob - base_logprob) AS gains,
        list(logprob - random_logprob) AS leads
    FROM effects GROUP BY ALL
),
resampled AS (
    SELECT *, bootstrap_mean(gains) AS gain_range, bootstrap_mean(leads) AS lead_range FROM shares
)
SELECT
    * EXCLUDE (gains, leads, gain_range, lead_range),
    list_avg(gains) AS gain, gain_range[1] AS gain_low, gain_range[2] AS gain_high,
    list_avg(leads) AS gain_vs_random,
    lead_range[1] AS gain_vs_random_low,
    lead_range[2] AS gain_vs_random_high
FROM resampled
