-- The features that are present at each captured row of real text.
SELECT r.row, p.slot
FROM numbered_rows r JOIN positives p USING (sequence, position)
WHERE r.swap_token IS NULL
ORDER BY ALL
