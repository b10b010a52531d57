-- One named stretch of a document, or of its counterfactual.
-- Key: corpus, document, side, span
-- side: prompt, which is the document itself, or counterfactual.
-- span: Its name. What lies before the first is start, and what follows NAME is after-NAME.
-- start, stop: Its tokens, counted from the document's start. stop is exclusive.
-- text: Its characters. A token belongs to the span that holds its last one.
SELECT corpus, document, side, span, start, stop, text FROM stored.spans
