SELECT
    if(corpus = 'ioi', 'The other name is repeated', 'Three fresh names') AS Counterfactual, cpr AS CPR, cmd AS CMD
FROM circuit_scores ORDER BY corpus
