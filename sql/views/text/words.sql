-- One word of a CoNLL file or of --words-column, at its last token.
-- Key: corpus, document, word
-- word: Its number in the document, from 0.
-- sequence, position: Null if it was cut off, or ends in no token of its own.
-- text: The word.
-- labels: Its labels as JSON, as in `labels ->> 'upos'`.
SELECT
    w.corpus, w.document, word, sequence, (last_token - start)::INTEGER AS position, text,
    labels::JSON AS labels
FROM stored.words w
LEFT JOIN (SELECT corpus, document, sequence, start, len(tokens) AS size FROM stored.sequences) s
    ON s.corpus = w.corpus AND s.document = w.document
    AND last_token >= start AND last_token < start + size
WHERE w.run IN (SELECT arg_max(run, (kind = 'documents', created_at)) FROM stored.manifests
    WHERE run IN (SELECT run FROM stored.words) GROUP BY corpus)
