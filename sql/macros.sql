-- A well-mixed function of 32 bits. Unlike hash(), it is the same in every DuckDB version.
CREATE MACRO mix_round(x) AS xor(x, x >> 16) * 73244475 & 4294967295;
CREATE MACRO mix(x) AS mix_round(mix_round(mix_round(x::UBIGINT & 4294967295)));

-- For QUALIFY: whether a row comes from the latest of the runs that have rows with these keys.
-- `precedence` is a column of every stored table.
CREATE MACRO is_latest(
    precedence, k1 := 0, k2 := 0, k3 := 0, k4 := 0, k5 := 0, k6 := 0, k7 := 0, k8 := 0, k9 := 0
) AS precedence = max(precedence) OVER (PARTITION BY k1, k2, k3, k4, k5, k6, k7, k8, k9);

-- Whether a row of `signals` is of no other model, or of the one that `kl` was last traced against.
CREATE MACRO is_latest_versus(of_corpus, of_model, other) AS other ISNULL OR other = (
    SELECT arg_max(_t.versus_model, _t.precedence) FROM traced_signals _t
    WHERE (_t.corpus, _t.model) = (of_corpus, of_model) AND _t.versus_model NOTNULL
);

-- The text of a token, and the token of a text. Name the corpus if tokenizers differ.
CREATE MACRO token_text(id, in_corpus := NULL) AS (
    SELECT CASE WHEN count(DISTINCT t.text) > 1
        THEN error('the corpora have different tokenizers: name one') ELSE min(t.text) END
    FROM tokens t WHERE t.token = id AND t.corpus = coalesce(in_corpus, t.corpus)
);
CREATE MACRO token_id(piece, in_corpus := NULL) AS (
    SELECT CASE WHEN count(DISTINCT _each.token) > 1
        THEN error('the corpora have different tokenizers: name one') ELSE min(_each.token) END
    FROM ( -- SentencePiece spells a letter twice: as a piece, and among 256 fallbacks for bytes.
        SELECT first(t.token ORDER BY t.token BETWEEN f.token - 255 AND f.token, t.token) AS token
        FROM tokens t LEFT JOIN (FROM tokens WHERE bytes = '\xFF'::BLOB) f ON f.corpus = t.corpus
        WHERE t.text = piece AND t.corpus = coalesce(in_corpus, t.corpus) GROUP BY t.corpus
    ) _each
);

-- The text around a position, with its token in square brackets.
CREATE MACRO context(in_sequence, at_position, width := 8, in_corpus := NULL) AS (
    SELECT CASE WHEN count(DISTINCT _around.corpus) > 1
        THEN error('the store has several corpora: name one')
        ELSE string_agg(if(_place = at_position, '[' || _t.text || ']', _t.text), '' ORDER BY _place) END
    FROM (
        SELECT _s.corpus, unnest(_s.tokens) AS _token, unnest(range(len(_s.tokens))) AS _place,
            _s.sequence AS _sequence
        FROM sequences _s
    ) _around
    JOIN tokens _t ON _t.corpus = _around.corpus AND _t.token = _token
    WHERE _sequence = in_sequence AND abs(_place - at_position) <= width
        AND _around.corpus = coalesce(in_corpus, _around.corpus)
);

-- The cosine of two vectors. Null if either is all zeros.
CREATE MACRO cosine(u, v) AS CASE
    WHEN list_inner_product(u::DOUBLE[], u::DOUBLE[]) > 0 AND list_inner_product(v::DOUBLE[], v::DOUBLE[]) > 0
    THEN nullif(list_cosine_similarity(u::DOUBLE[], v::DOUBLE[]), 'nan') END;

-- The 97.5% point of Student's t, by its series in 1 / df: within 0.3% from 2 degrees of freedom.
CREATE MACRO student_975(df) AS 1.959964 + 2.372271 / df + 2.822499 / df ** 2
    + 2.555850 / df ** 3 + 1.589534 / df ** 4 + 0.732898 / df ** 5;

-- Among n values, the rank from either end of the limits of a 95% interval of their median.
CREATE MACRO median_rank(n) AS floor((n + 1) / 2 - 0.98 * sqrt(n))::BIGINT;

-- The two-sided p-value of a correlation r among n pairs, by Student's t. With r = cos(angle),
-- the null density is proportional to sin(angle) ^ (n - 3), integrated here by midpoints.
CREATE MACRO student_p(r, n) AS CASE WHEN n >= 3 AND isfinite(r) THEN least(1,
    2 * exp(lgamma((n - 1) / 2) - lgamma(n / 2 - 1) - lgamma(0.5))
    * acos(least(1, abs(r))) / 20000
    * list_sum(list_transform(
        range(20000), lambda i: sin((i + 0.5) / 20000 * acos(least(1, abs(r)))) ** (n - 3)
    ))
) END;

-- The share of all pairings of two lists of centred ranks whose correlation is as far from 0 as
-- r. It counts the ways to reach each sum of products, and takes up to 9 ranks.
CREATE MACRO permutation_p(xs, ys, r) AS (
    WITH RECURSIVE _pairings(_paired, _used, _total, _ways) AS (
        SELECT 0, 0::BIGINT, 0::BIGINT, 1::DOUBLE
        UNION ALL
        SELECT _paired + 1, _used | (1 << _j), _total + xs[_paired + 1] * ys[_j + 1], sum(_ways)
        FROM _pairings, range(9) _next(_j)
        WHERE _j < len(ys) AND _used & (1 << _j) = 0
        GROUP BY 1, 2, 3
    )
    SELECT sum(_ways * (
        abs(_total) >= abs(r) * sqrt(list_dot_product(xs, xs) * list_dot_product(ys, ys)) - 1e-3
    )::INTEGER) / sum(_ways)
    FROM _pairings WHERE _paired = len(xs)
);

-- The two-sided p-value of a rank correlation r among n pairs without ties. It is exact up to 9
-- pairs, and beyond that Student's, but never below the chance of a perfect order.
CREATE MACRO correlation_p(r, n) AS CASE WHEN n >= 3 AND isfinite(r) THEN if(
    n <= 9,
    permutation_p(
        range(1 - n::BIGINT, if(n <= 9, n, -n)::BIGINT, 2),
        range(1 - n::BIGINT, if(n <= 9, n, -n)::BIGINT, 2),
        greatest(-1, least(1, r::DOUBLE))
    ),
    greatest(student_p(r, n), 2 * exp(-lgamma(n + 1)))
) END;

-- The finite rows of a relation of (study, x), with each optional column filled in. Rows whose
-- lists `clusters` share a value, as bigrams share a token, need not be independent.
CREATE MACRO observations(relation) AS TABLE
SELECT
    study, x::DOUBLE AS x, y::DOUBLE AS y, coalesce(weight, 1)::DOUBLE AS weight,
    list_distinct(coalesce(clusters, [])) AS clusters
FROM (
    FROM query_table(relation)
    UNION ALL BY NAME SELECT NULL AS y, NULL AS weight, NULL::BIGINT[] AS clusters WHERE false
)
WHERE isfinite(x::DOUBLE);

-- Spearman's correlation, with ties at their mean rank, for each study in a relation of
-- (study, x, y) and perhaps `clusters`. `study` is a struct, and its fields become columns.
-- Where clusters make the products of ranks vary together, the p-value is that of fewer pairs.
CREATE MACRO spearman_by(relation) AS TABLE
WITH mean_ranks AS (
    SELECT
        study, clusters,
        rank() OVER (PARTITION BY study ORDER BY x)
            - rank() OVER (PARTITION BY study ORDER BY x DESC) AS x_rank,
        rank() OVER (PARTITION BY study ORDER BY y)
            - rank() OVER (PARTITION BY study ORDER BY y DESC) AS y_rank,
        row_number() OVER (PARTITION BY study, x) AS x_tie,
        row_number() OVER (PARTITION BY study, y) AS y_tie,
        count(*) OVER (PARTITION BY study) <= 9 AS few
    FROM observations(relation) WHERE isfinite(y)
),
correlated AS (
    SELECT
        study, nullif(corr(x_rank, y_rank), 'nan') AS spearman, count(*) AS n,
        coalesce(list_sort(list(x_rank) FILTER (few)), []) AS x_ranks,
        coalesce(list_sort(list(y_rank) FILTER (few)), []) AS y_ranks,
        exp(greatest(sum(ln(x_tie)), sum(ln(y_tie))) - lgamma(count(*) + 1)) AS least_p,
        sum((x_rank::DOUBLE * y_rank) ** 2) AS squares
    FROM mean_ranks GROUP BY study
),
by_cluster AS (
    SELECT study, sum(product) ** 2 - sum(product ** 2) AS covariance
    FROM (SELECT study, unnest(clusters) AS cluster, x_rank::DOUBLE * y_rank AS product FROM mean_ranks)
    GROUP BY study, cluster
),
effective AS (
    SELECT correlated.*, n / (1 + greatest(0, covariance / nullif(squares, 0))) AS effective_n
    FROM correlated
    LEFT JOIN (SELECT study, sum(covariance) AS covariance FROM by_cluster GROUP BY study) USING (study)
)
SELECT
    unnest(study), spearman, n,
    CASE WHEN n >= 3 AND spearman IS NOT NULL THEN greatest(
        if(n <= 9, permutation_p(x_ranks, y_ranks, if(n <= 9, spearman, 0)), least_p),
        if(n > 9 OR effective_n < n - 1e-6, student_p(spearman, greatest(3, effective_n)), 0)
    ) END AS p_value
FROM effective;

-- A 95% interval for sum(x) / sum(weight), which without weights is the mean, for each study in a
-- relation of (study, x) and perhaps `weight` and `clusters`. It is Student's, on the jackknife
-- that leaves out each row or cluster, and is widened on the side of any skew (Johnson, 1978).
-- A study of fewer than 3 rows, or whose clusters amount to fewer, has a null interval.
CREATE MACRO mean_interval_by(relation) AS TABLE
WITH centred AS (
    SELECT
        study, clusters, weight,
        sum(weight) OVER whole AS total,
        sum(x) OVER whole / total AS estimate,
        x - estimate * weight AS residual,
        residual / nullif(total - weight, 0) AS shift
    FROM observations(relation) WHERE weight > 0
    WINDOW whole AS (PARTITION BY study)
),
by_row AS (
    SELECT
        study, any_value(estimate) AS estimate, count(*) AS n,
        sum(shift ** 2) AS squares, sum(shift ** 3) AS cubes,
        sum(weight) ** 2 / sum(weight ** 2) AS effective_rows
    FROM centred GROUP BY study
),
by_cluster AS (
    SELECT
        study, count(*) * (count(*) - 1) AS sharing,
        (sum(residual) / nullif(greatest(0, any_value(total) - sum(weight)), 0)) ** 2
            - sum(shift ** 2) AS covariance
    FROM (SELECT * EXCLUDE (clusters), unnest(clusters) AS cluster FROM centred)
    GROUP BY study, cluster HAVING count(*) > 1
),
spread AS (
    SELECT
        study, estimate,
        n / (1 + coalesce(sharing, 0) / n / 2) AS units,
        if(n >= 3 AND units >= 3, student_975(greatest(2, least(units, effective_rows) - 1)), NULL) AS t,
        sqrt((squares + greatest(0, covariance)) * (n - 1) / n) AS standard_error,
        coalesce(cubes / nullif(squares ** 1.5, 0), 0) * (2 * t ** 2 + 1) / 6 AS skew
    FROM by_row LEFT JOIN (
        SELECT study, sum(sharing) AS sharing, sum(covariance) AS covariance
        FROM by_cluster GROUP BY study
    ) USING (study)
)
SELECT
    unnest(study),
    estimate - standard_error * (t - least(skew, 0)) AS low,
    estimate + standard_error * (t + greatest(skew, 0)) AS high
FROM spread;

-- What an edit changes, and how far it stands out among its random controls, for each study in a
-- relation of (study, cluster, control, draw, x, weight). `x` is a cluster's summed change, and
-- `weight` the number of its terms. `control` is none for the edit, random for one of its controls,
-- and refit for a replicate of a jackknife over whatever was fitted.
-- The interval of the excess joins that over the clusters with the interval in which one more
-- control would fall. It is null with fewer than two controls.
CREATE MACRO change_by(relation) AS TABLE
WITH _given AS MATERIALIZED (FROM query_table(relation) WHERE weight > 0),
_edited AS (SELECT study, cluster, x AS edited, weight AS size FROM _given WHERE control = 'none'),
_random AS (
    SELECT study, cluster, draw, x, weight, edited * weight / size - x AS lead
    FROM _given JOIN _edited USING (study, cluster) WHERE control = 'random'
),
_draws AS (
    SELECT
        study, count(*) AS draws, min(change) AS lowest_random, max(change) AS highest_random,
        student_975(nullif(draws - 1, 0)) * stddev_samp(lead) * sqrt(1 + 1 / draws) AS between_draws
    FROM (
        SELECT study, sum(x) / sum(weight) AS change, sum(lead) / sum(weight) AS lead
        FROM _random GROUP BY study, draw
    ) GROUP BY study
),
_refits AS (
    SELECT study, student_975(nullif(count(*) - 1, 0)) * sqrt(var_pop(change) * (count(*) - 1)) AS with_fit
    FROM (SELECT study, sum(x) / sum(weight) AS change FROM _given WHERE control = 'refit' GROUP BY study, draw)
    GROUP BY study
),
_terms AS (
    SELECT struct_pack(subject := study, is_excess := false) AS study, edited AS x, size AS weight FROM _edited
    UNION ALL
    SELECT struct_pack(subject := r.study, is_excess := true), avg(lead), avg(weight)
    FROM _random r GROUP BY r.study, cluster
),
_means AS (SELECT unnest(study), sum(x) / sum(weight) AS mean FROM _terms GROUP BY study),
_reaches AS (
    SELECT
        subject AS study, is_excess, mean,
        if(low ISNULL, NULL, greatest(mean - low, with_fit)) AS down,
        if(low ISNULL, NULL, greatest(high - mean, with_fit)) AS up
    FROM _means JOIN mean_interval_by('_terms') USING (subject, is_excess)
    LEFT JOIN _refits ON _refits.study = subject
)
SELECT
    unnest(study), c.mean AS change, c.mean - c.down AS change_low, c.mean + c.up AS change_high,
    c.mean - e.mean AS random_change, e.mean AS excess,
    e.mean - sqrt(e.down ** 2 + between_draws ** 2) AS excess_low,
    e.mean + sqrt(e.up ** 2 + between_draws ** 2) AS excess_high,
    draws, lowest_random, highest_random
FROM (FROM _reaches WHERE NOT is_excess) c
LEFT JOIN (FROM _reaches WHERE is_excess) e USING (study)
LEFT JOIN _draws USING (study);

-- By how much a 95% interval with so many degrees of freedom must be widened, in order to hold for
-- whichever of `count` estimates is chosen (Bonferroni). The normal quantile is Hastings's, and
-- Student's follows from it by Wallace's formula.
CREATE MACRO normal_quantile(u) AS
    u - (2.515517 + 0.802853 * u + 0.010328 * u ** 2) / (1 + 1.432788 * u + 0.189269 * u ** 2 + 0.001308 * u ** 3);
CREATE MACRO student_quantile(tail, df) AS
    sqrt(df * (exp((normal_quantile(sqrt(-2 * ln(tail))) * (8 * df + 3) / (8 * df + 1)) ** 2 / df) - 1));
CREATE MACRO widening_for(count, df) AS
    student_quantile(0.025 / count, greatest(df, 2)) / student_quantile(0.025, greatest(df, 2));

-- The end of an interval, moved into the range that a metric's mean can have, or its change.
CREATE MACRO within_range(metric, x) AS CASE
    WHEN x > 1 AND metric IN ('prob', 'prob-diff', 'accuracy', 'flipped', 'repetition', 'ended') THEN 1
    WHEN x > 0 AND metric = 'logprob' THEN 0
    WHEN x < -1 AND metric = 'prob-diff' THEN -1
    WHEN x < 0 AND metric IN ('prob', 'accuracy', 'flipped', 'kl', 'loss', 'repetition', 'ended', 'tokens') THEN 0
    ELSE x END;
CREATE MACRO change_within_range(metric, x) AS CASE
    WHEN abs(x) > 1 AND metric IN ('prob', 'accuracy', 'flipped', 'repetition', 'ended') THEN sign(x)
    WHEN abs(x) > 2 AND metric = 'prob-diff' THEN 2 * sign(x)
    ELSE x END;

-- Whether an interval lies wholly on the side of 0 that the sign of `aim` names.
CREATE MACRO clears_zero(aim, low, high) AS coalesce(aim * low > 0 AND aim * high > 0, false);

-- One control of a claim: its name and value, and the claim's lead over it with a 95% interval.
CREATE MACRO a_control(name, value, lead, low, high, draws := NULL, is_nothing := false) AS struct_pack(
    name := name, value := value::DOUBLE, lead := lead::DOUBLE, low := least(low, high)::DOUBLE,
    high := greatest(low, high)::DOUBLE, draws := draws::BIGINT, is_nothing := is_nothing
);
-- The control that changes nothing, and the two controls of an edit.
CREATE MACRO no_change(name, change, low, high) AS a_control(name, 0, change, low, high, is_nothing := true);
CREATE MACRO edit_controls(change, low, high, excess, excess_low, excess_high, draws) AS [
    no_change('no edit', change, low, high),
    a_control('random edits', change - excess, excess, excess_low, excess_high, draws := draws)
];
-- A control that is not paired with the claim, so that their two intervals add in squares.
CREATE MACRO unpaired_control(name, x, x_low, x_high, y, y_low, y_high) AS a_control(
    name, y, x - y,
    x - y - sqrt((x - x_low) ** 2 + (y_high - y) ** 2), x - y + sqrt((x_high - x) ** 2 + (y - y_low) ** 2)
);

-- The words for a number, a model, a condition, a change, a metric, a control, a probe, a site, a part and an item of --at.
CREATE MACRO number_words(x) AS CASE WHEN abs(x) < 1e-6 THEN '0.00' WHEN abs(x) < 0.095 THEN format('{:.2g}', x) ELSE format('{:.2f}', x) END;
CREATE MACRO model_words(model) AS if(model LIKE '/%', parse_filename(model), model);
CREATE MACRO condition_words(condition, noise, versus_model) AS
    concat(condition, ', with noise on ' || noise, ' in ' || model_words(versus_model));
CREATE MACRO change_words(change) AS if(change < 0, 'lowers', 'raises');
CREATE MACRO metric_words(metric) AS CASE metric
    WHEN 'kl' THEN 'KL divergence' WHEN 'logprob' THEN 'log-probability' WHEN 'prob' THEN 'probability'
    WHEN 'prob-diff' THEN 'difference in probability' WHEN 'flipped' THEN 'share of flipped answers'
    WHEN 'recall_at_fpr' THEN 'recall' WHEN 'f1' THEN 'F1' WHEN 'r2' THEN 'R²' ELSE metric END;
CREATE MACRO control_words(control) AS CASE control
    WHEN 'baseline' THEN 'the best constant guess' WHEN 'shuffled' THEN 'shuffled labels'
    WHEN 'length' THEN 'the length alone' WHEN 'tokens' THEN 'the tokens alone' WHEN 'token' THEN 'the token alone'
    WHEN 'random-weights' THEN 'an untrained model' WHEN 'trigram-counts' THEN 'trigram counts'
    WHEN 'additive' THEN 'an additive code of the two tokens' WHEN 'depth-0' THEN 'the embedding alone'
    ELSE control END;
CREATE MACRO probe_words(method, pool) AS if(pool = 'attention', 'an attention', 'a ' || method) || ' probe';
CREATE MACRO pool_words(pool) AS if(pool IN ('mean', 'max'), ' with ' || pool || ' pooling', NULL);
CREATE MACRO site_name(site, depth) AS if(site LIKE '%hook_resid_p%', depth::VARCHAR, site);
CREATE MACRO site_words(site, depth) AS if(site LIKE '%hook_resid_p%', 'depth ' || depth, site);
CREATE MACRO part_words(part) AS part
    .regexp_replace('^(head|neuron):([0-9]+[.][0-9]+)$', '\1 \2')
    .regexp_replace('^mlp:([0-9]+)$', 'the MLP of block \1')
    .regexp_replace('^attention:([0-9]+)$', 'the attention of block \1')
    .regexp_replace('^residual:([0-9]+)$', 'the residual at depth \1');
CREATE MACRO span_words(span) AS CASE span
    WHEN 'last' THEN 'the last token' WHEN 'changed' THEN 'the tokens that the counterfactual changes'
    WHEN 'changed.last' THEN 'the last token that the counterfactual changes'
    ELSE regexp_replace(span, '^([^,. ]+)[.](first|last)$', 'the \2 token of \1') END;

-- The one rule for verdicts. A row of the relation `asserts` that its `value` of a `quantity` lies
-- beyond each of its `controls`, on the side that `aim` names. Each lead's interval is widened for
-- the number of `choices` that the row is one of, and the claim is shown if all then clear 0.
-- Of the rows that share a `claim`, as the depths of one label do, the one with the most `merit`
-- stands for all, and one that is shown comes first. `turn` orders the claims of a question, and
-- `units` says what its `groups` are. A row that has too few of something else says so in `needs`.
CREATE MACRO verdicts(relation) AS TABLE
WITH _controls AS (
    SELECT * EXCLUDE (controls), unnest(if(len(controls) > 0, controls, [NULL])) AS c FROM query_table(relation)
),
_widening AS (
    SELECT *, widening_for(choices, df) AS wider
    FROM (SELECT * REPLACE (coalesce(choices, 1) AS choices), least(groups, c.draws) - 1 AS df FROM _controls)
),
_leads AS (
    SELECT *, clears_zero(aim, low, high) AND needs ISNULL AS is_clear FROM (
        SELECT *, c.lead AS lead, c.lead - wider * (c.lead - c.low) AS low, c.lead + wider * (c.high - c.lead) AS high
        FROM _widening
    )
),
-- The strongest control decides, unless the claim beats it and fails against another.
_decided AS (
    SELECT
        *, if(lead ISNULL, NULL, c.name) AS control,
        CASE WHEN is_clear THEN 'shown' WHEN low ISNULL OR needs NOTNULL OR groups < 10 OR c.draws < 3 THEN 'too few'
            ELSE 'not shown' END AS verdict
    FROM _leads
    QUALIFY 1 = row_number() OVER (
        PARTITION BY question, corpus, model, run, claim, subject, quantity
        ORDER BY is_clear, c.is_nothing, aim * lead NULLS FIRST, c.name
    )
)
SELECT
    question, corpus, model, run, subject, quantity, value, control, c.value AS control_value, lead, low, high,
    groups, verdict,
    CASE WHEN verdict = 'shown' THEN 'Shown' WHEN verdict = 'not shown' THEN 'Not shown'
        WHEN needs NOTNULL THEN 'Too few ' || needs || ' to show'
        WHEN groups < 10 AND (control NOTNULL OR groups < 3) THEN 'Too few ' || coalesce(units, 'groups') || ' to show'
        ELSE 'Too few controls to show' END
    || ' that ' || asserts || '. The ' || quantity
    || coalesce(' is ' || number_words(value), ' could not be measured')
    || coalesce(', against ' || number_words(c.value) || ' for ' || control, '') || '.' AS sentence,
    chart, coalesce(turn, 0) AS turn, coalesce(merit, aim * value) AS merit
FROM _decided
QUALIFY 1 = row_number() OVER (
    PARTITION BY question, corpus, model, coalesce(claim, concat_ws(' ', run, subject, quantity))
    ORDER BY is_clear DESC, coalesce(_decided.merit, aim * value) DESC, subject
);
