-- One corpus, with what was left out of it.
-- Key: corpus
-- tokenizer: The model whose tokenizer made it.
-- documents, sequences, tokens: Its size.
-- text_column: The column that its text or token ids came from.
-- cut: The documents that are longer than a sequence, and so split or cut short.
-- skipped_empty: Records with an empty or null text.
-- skipped_bad: Malformed records passed over by --skip-bad.
-- skipped_short: Sequences below --min-length.
SELECT
    run,
    corpus,
    spec ->> 'model' AS tokenizer,
    (facts ->> 'documents')::BIGINT AS documents,
    (facts ->> 'sequences')::BIGINT AS sequences,
    (facts ->> 'tokens')::BIGINT AS tokens,
    (facts ->> 'skipped_empty')::BIGINT AS skipped_empty,
    (facts ->> 'skipped_bad')::BIGINT AS skipped_bad,
    (facts ->> 'skipped_short')::BIGINT AS skipped_short,
    facts ->> 'column' AS text_column,
    (SELECT count_if(cut)::BIGINT FROM stored.documents d WHERE d.corpus = m.corpus) AS cut
FROM stored.manifests m
WHERE kind = 'ingest' AND shown
