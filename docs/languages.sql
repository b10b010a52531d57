-- The start of each EuroParl document, by language, and a sample of the other subsets.
-- A sequence is in a language if it has one of that language's commonest words three times.
WITH markers(text, language) AS (
    VALUES (' und', 'German'), (' the', 'English'), (' les', 'French'), (' het', 'Dutch'),
        (' och', 'Swedish'), (' che', 'Italian')
),
chosen AS (
    SELECT sequence, language AS feature FROM positions JOIN markers USING (text)
    WHERE subset = 'EuroParl' AND sequence IN (SELECT sequence FROM sequences WHERE start < 2500)
    GROUP BY ALL HAVING count(*) >= 3
    UNION ALL
    SELECT sequence, 'other subsets' FROM sequences WHERE subset <> 'EuroParl' AND sequence % 300 = 0
)
SELECT feature, sequence, position FROM positions JOIN chosen USING (sequence)
