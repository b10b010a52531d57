-- The bigrams `found`, with their texts and counts. One that never occurs has count 0.
SELECT type, a, b, ta.text AS a_text, tb.text AS b_text, cosine, coalesce(count, 0) AS count
FROM found
JOIN tokens ta ON ta.token = a
JOIN tokens tb ON tb.token = b
LEFT JOIN stored.bigram_counts USING (a, b)
ORDER BY type, cosine DESC, a, b
