-- The rows that have no board, when the features are board properties.
SELECT row FROM numbered_rows ANTI JOIN stored.boards USING (sequence, position)
WHERE getvariable('boards')
ORDER BY row
