SELECT * RENAME (rank AS size), method || ' ' || place AS condition FROM stored.interchange_scores
