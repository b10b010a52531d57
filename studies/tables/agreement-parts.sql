SELECT
    e.component AS Component, e.share AS "Estimated share", x.share AS "Exact share",
    format('{:.3f} to {:.3f}', x.share_low, x.share_high) AS "95% interval"
FROM patch_effects e JOIN patch_effects x USING (run, component)
WHERE e.method = 'integrated' AND x.method = 'exact'
QUALIFY row_number() OVER (PARTITION BY e.kind, if(e.kind = 'neuron', 0, e.depth) ORDER BY e.effect) <= 4
ORDER BY e.kind DESC, if(e.kind = 'neuron', 0, e.depth), e.effect
