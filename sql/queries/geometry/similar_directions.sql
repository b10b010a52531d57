-- The features `found` among one run's probes, with their texts and counts.
SELECT feature, a, b, ta.text AS a_text, tb.text AS b_text, cosine, count, site, depth, negatives
FROM found
JOIN probe_attempts p USING (feature)
LEFT JOIN tokens ta ON ta.token = a
LEFT JOIN tokens tb ON tb.token = b
WHERE p.run = getvariable('probes')
ORDER BY cosine DESC, feature
