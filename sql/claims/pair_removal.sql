-- Removing a bigram's own code costs more than removing another vector as long.
WITH usage AS MATERIALIZED (FROM pair_usage),
gaps AS (
    SELECT gap.run, list(a_control(
        if(rival.edit = 'random', 'a random vector', 'another bigram''s code'), rival.change, gap.change, gap.low, gap.high
    )) AS others
    FROM usage gap JOIN usage rival ON (gap.run, gap.edit) = (rival.run, 'own less ' || rival.edit) GROUP BY gap.run
)
SELECT
    'Does the model use the codes of pairs?' AS question, 'pair_removal' AS chart, corpus, model, run,
    'pair codes@' || depth AS subject,
    format('the model uses what it holds for a bigram beyond its two tokens, at depth {}', depth) AS asserts,
    'rise in the loss when that code is removed' AS quantity, change AS value, 1 AS aim,
    least(bigrams, documents) AS groups, 'bigrams or documents' AS units,
    list_concat([no_change('no edit', change, low, high)], others) AS controls
FROM usage JOIN gaps USING (run) WHERE edit = 'own'
