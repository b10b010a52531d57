-- One of the k units of a sparse probe that was fitted on all training rows.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, unit, class
-- unit: The neuron, the latent or the residual coordinate, from 0.
-- class: Whose weight it is, if there are more than two.
-- weight: Its weight, in the site's own units.
SELECT run, r.corpus, r.model, label, site, depth, pool, method, k, seed, test_corpus,
    unit, class, weight, dictionary,
    CASE WHEN dictionary NOTNULL THEN format('latent:{}.{}', dictionary, unit)
        WHEN site LIKE 'blocks.%.mlp.hook_post' THEN format('neuron:{}.{}', depth, unit)
        ELSE format('unit:{}@{}', unit, if(site LIKE '%hook_resid_p%', depth::VARCHAR, site)) END AS signal
FROM label_runs r JOIN stored.label_units USING (run, seed)
