SELECT depth AS "Depth", distance AS "Distance", random_distance AS "Random changes",
    array_to_string(list_transform(raises[:5], lambda text: '`' || replace(text, '`', '''') || '`'), ' ') AS "The mean difference promotes"
FROM diff_depths WHERE depth % 10 = 0 ORDER BY depth
