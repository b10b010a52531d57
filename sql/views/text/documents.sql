-- One document, with where it came from and its file's other columns.
-- Key: corpus, document
-- source: Its file, named from the folder that all the corpus's files share.
-- record: Its row in that file, from 0, with skipped rows counted.
-- fields: Its other columns as JSON, as in `fields ->> 'target'`. With record, length and cut, it
--   is null for games, and for a corpus of an earlier release until that is ingested again.
-- length, cut: Its tokens, and whether they are more than one sequence holds.
SELECT corpus, document, source, record, split, fields::JSON AS fields, length, cut
FROM stored.documents
WHERE run IN (SELECT arg_max(run, (kind = 'documents', created_at)) FROM stored.manifests
    WHERE run IN (SELECT run FROM stored.documents) GROUP BY corpus)
UNION ALL BY NAME
SELECT corpus, document, source, split FROM stored.sequences
WHERE start = 0 AND corpus NOT IN (SELECT corpus FROM stored.documents)
