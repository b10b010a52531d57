-- One sequence: a document, or a piece of one. It holds no padding and no BOS.
-- Key: corpus, sequence
-- start: Where in the document it starts, in tokens.
-- source: The name of the file that it came from.
-- subset: The Pile subset, if the source gave one.
-- tokens: Its token ids. SQL lists count from 1, so position p is tokens[p + 1].
SELECT corpus, sequence, document, start, source, subset, split, tokens FROM stored.sequences
