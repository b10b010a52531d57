SELECT c.run, site, depth, (facts ->> 'rows')::BIGINT AS positions
FROM stored.captured_sites c JOIN runs r ON r.run = c.sample
WHERE c.run IN getvariable('asked') ORDER BY depth, site
