SELECT 'vector:' || name AS direction, depth, norm, positions, run FROM means WHERE run IN getvariable('asked') ORDER BY depth
