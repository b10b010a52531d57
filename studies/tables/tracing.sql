SELECT
    depth AS Depth, max(n) AS Facts,
    max(share) FILTER (span = 'subject.first') AS "First of the subject",
    max(share) FILTER (span = 'subject.last') AS "Last of the subject",
    max(share) FILTER (span = 'last') AS "Last of the prompt",
    max(share_high - share_low) / 2 AS "±"
FROM patch_effects WHERE span NOTNULL AND depth % 2 = 0 GROUP BY depth ORDER BY depth
