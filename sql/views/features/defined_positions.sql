-- One position at which a trigram, or a feature from `residb define`, is present.
-- Key: corpus, feature, sequence, position
SELECT run, corpus, feature, sequence, position FROM stored.defined_positions
