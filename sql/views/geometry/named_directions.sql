-- The text behind the name of a probed feature or of a pair code.
-- Key: corpus, feature
-- rank: A bigram's rank by count.
SELECT corpus, feature, a, b, text, count, rank FROM features
UNION SELECT corpus, feature, a, b, text, count, rank FROM stored.chosen_pairs WHERE beside IS NULL
