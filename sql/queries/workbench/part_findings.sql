-- The findings whose subject holds the part `name`.
SELECT corpus, sentence FROM findings
WHERE model = $model AND $name IN string_split(replace(subject, ',', ' '), ' ') ORDER BY corpus, question, rank
