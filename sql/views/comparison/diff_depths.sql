-- How far two models' residuals lie apart at one depth, past the first token.
-- Key: corpus, model, versus_model, depth
-- distance, random_distance: The mean length of their difference, as a share of the residual's; and
--   the same under random changes to the weights.
-- kl, random_kl, lensed: The KL divergence of their logit lenses, at so many random positions.
-- norm, raises, lowers: The length of the mean difference, which is vector:diff, and the ten tokens
--   that it promotes and suppresses most.
WITH measured AS (
    SELECT
        run, depth, avg(distance) FILTER (control = 'none') AS distance, avg(distance) FILTER (control = 'random') AS random_distance,
        avg(kl) FILTER (control = 'none') AS kl, avg(kl) FILTER (control = 'random') AS random_kl, max(lensed) AS lensed
    FROM stored.diff_depths GROUP BY ALL
),
promoted AS (
    SELECT run, depth, list(raised_text ORDER BY rank) AS raises, list(lowered_text ORDER BY rank) AS lowers
    FROM stored.diff_promotions GROUP BY ALL
)
SELECT run, corpus, model, versus_model, depth, distance, random_distance, kl, random_kl, lensed, norm, raises, lowers
FROM diff_runs JOIN measured USING (run) JOIN (SELECT run, depth, norm FROM stored.mean_vectors) USING (run, depth)
LEFT JOIN promoted USING (run, depth)
