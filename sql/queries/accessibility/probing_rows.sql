-- Which captured row is each member of each probing set.
SELECT p.slot, p.split, p.role, p.turn, r.row
FROM passages p JOIN numbered_rows r
    ON (p.sequence = r.sequence AND p.position = r.position AND p.start = r.start)
    AND p.swap_position IS NOT DISTINCT FROM r.swap_position
    AND p.swap_token IS NOT DISTINCT FROM r.swap_token
ORDER BY p.slot, p.split, p.role, p.turn
