-- One coordinate of a site or latent of an SAE, over the text of the latest `top`, position 0 aside.
-- Key: corpus, model, site, dictionary, unit
-- dictionary: The SAE; null for a site's own coordinates.
-- unit: Its index, from 0.
-- mean, sd, highest: Its mean, standard deviation and maximum.
-- active: The share of the positions at which it is above 0.
-- positions: The positions that were read.
SELECT run, corpus, model, site, depth, dictionary, unit, signal, mean, sd, active, highest, positions
FROM stored.unit_statistics
QUALIFY is_latest(precedence, corpus, model, site, dictionary)
