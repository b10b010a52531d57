-- Where the head `name` usually looks.
SELECT corpus, previous, duplicate, induction, first FROM head_statistics
WHERE component = $name AND model = $model ORDER BY corpus
