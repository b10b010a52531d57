-- What a store holds, then the first three steps that each corpus still lacks.
WITH held AS (
    SELECT
        corpus, model, kind AS step, count(*) AS runs, min(created_at) AS since,
        concat_ws(
            ', ',
            format('{:.1f} MB', sum(bytes) / 1e6),
            format('{:,} tokens', max((facts ->> 'tokens')::BIGINT) FILTER (kind = 'ingest')),
            string_agg(DISTINCT spec ->> 'site', ' ' ORDER BY spec ->> 'site')
        ) AS detail
    FROM runs WHERE shown GROUP BY corpus, model, kind
),
outdated AS (
    SELECT
        corpus, model, 'outdated' AS step, count(*) AS runs, 0 AS turn,
        string_agg(DISTINCT kind, ', ' ORDER BY kind)
            || ': repeat their commands, or remove them. residb runs says why' AS detail
    FROM runs WHERE shown AND outdated GROUP BY corpus, model
),
steps(turn, suits, step, command) AS (VALUES
    (1, 'text', 'count', 'residb count'),
    (2, 'text', 'probe', 'residb probe --top 100 --depths 1,2'),
    (3, 'text', 'advantage', 'residb advantage'),
    (4, 'text', 'geometry', 'residb geometry'),
    (5, 'text', 'addition', 'residb usage'),
    (6, 'text', 'coverage', 'residb sae score'),
    (1, 'games', 'legal', 'residb train FOLDER, or residb legal --model FOLDER'),
    (2, 'games', 'probe', 'residb probe --feature board'),
    (3, 'games', 'coverage', 'residb sae score'),
    (1, 'task', 'behaviour', 'residb behaviour'),
    (2, 'task', 'patch', 'residb patch'),
    (3, 'task', 'circuit', 'residb circuit'),
    (9, 'task', 'report', 'residb report'),
    (9, 'text', 'report', 'residb report'),
    (9, 'games', 'report', 'residb report')
),
lacking AS (
    SELECT corpus, 'to do' AS step, command AS detail, turn
    FROM (
        FROM corpora JOIN steps ON suits = CASE WHEN starts_with(tokenizer, 'game:') THEN 'games'
            WHEN corpus IN (SELECT corpus FROM stored.task_items) THEN 'task' ELSE 'text' END
    )
    ANTI JOIN held USING (corpus, step)
    QUALIFY row_number() OVER (PARTITION BY corpus ORDER BY turn) <= 3
)
SELECT corpus, model, step, runs, detail FROM (
    FROM held UNION ALL BY NAME FROM outdated UNION ALL BY NAME FROM lacking
)
ORDER BY corpus, since, turn
