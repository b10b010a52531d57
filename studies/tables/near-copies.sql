WITH kept AS (FROM test_overlap WHERE overlap < $most),
judged AS (
    SELECT signal, value > 0 AS claimed, signal LIKE format('%bigram:{},{}@%', previous, token) AS is_there
    FROM signals JOIN positions USING (sequence, position) JOIN kept USING (sequence)
    WHERE position > 0
),
scores AS (
    SELECT 2 * count_if(claimed AND is_there) / (count_if(claimed) + count_if(is_there)) AS f1
    FROM judged GROUP BY signal
)
SELECT
    if($most > 1, 'All', format('With an overlap under {}', $most::DOUBLE)) AS "Test documents",
    (SELECT count(*) FROM kept) AS Number, format('{:.4f}', avg(f1)) AS "Mean F1"
FROM scores
