SELECT
    run, corpus, model, precedence, signal AS condition, control, coalesce(a.draw, 0) AS draw, 'loss' AS metric,
    sequence, position, coalesce(edited, position > 0) AS edited,
    if(control = 'none', a.change, random_change) AS change,
    loss::DOUBLE + if(control = 'none', a.change, random_change) AS value
FROM stored.ablation_effects a, unnest(['none', 'random']) t(control)
WHERE control = 'random' OR coalesce(a.draw, 0) = 0
