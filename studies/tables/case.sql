SELECT context AS Context, negatives AS Negatives, f1 AS F1, auc_pr AS "AUC-PR"
FROM probe_scores WHERE eval_set = 'natural' ORDER BY context DESC, negatives <> 'matched'
