SELECT
    corpus AS "Prompts", replace(regexp_replace(condition, ' with norm.*', ''), 'counterfactual', 'shuffled answers') AS "Condition",
    accuracy AS "Accuracy", s.value AS "Log-probability", if(edit NOTNULL, s.value - excess, NULL) AS "Random vectors",
    if(edit NOTNULL, verdict, NULL) AS "Beats those?"
FROM behaviour_summary s LEFT JOIN (SELECT corpus, subject AS condition, verdict FROM findings) USING (corpus, condition)
WHERE control = 'none' ORDER BY corpus, condition <> 'intact', try_cast(regexp_extract(condition, '@(\d+)', 1) AS INTEGER)
