-- The actual size of each part of each probing set.
SELECT slot, split, role, count(*) AS rows, count(swap_token) AS swapped FROM passages GROUP BY ALL
