-- The attention that one head gives one span, from the latest `heads` on a corpus with spans.
-- Key: corpus, model, component, source, span
-- head: Its index in its block.
-- source: The position that attends: last, or a span's last token, as in subject.last.
-- span: The span that is attended to.
-- source_order, span_order: Their places in the usual order of a text.
-- weight: The attention, summed over the span's tokens, as a mean over the documents.
-- n: The documents that have the source past their first token.
SELECT
    run, corpus, model, format('head:{}.{}', depth, head) AS component, depth, head, source, span,
    source_order, span_order, sum(weight) / sum(documents) AS weight, sum(documents)::BIGINT AS n
FROM (FROM stored.span_attention_sums QUALIFY is_latest(precedence, corpus, model))
GROUP BY ALL HAVING n > 0
