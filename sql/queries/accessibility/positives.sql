-- Each position where a wanted feature is present.
SELECT w.slot, p.* FROM wanted w JOIN draws p USING (a, b)
UNION ALL
SELECT w.slot, p.*
FROM wanted w
JOIN stored.defined_positions d USING (feature)
JOIN draws p USING (sequence, position)
UNION ALL
SELECT w.slot, p.*
FROM wanted w
JOIN board_properties d ON d.property = w.feature
JOIN draws p USING (sequence, position)
