-- One attention head's habits, as means over the positions past 0 of the latest `heads`.
-- Key: corpus, model, component
-- head: Its index in its block.
-- first: Its attention to the first token that the model reads: position 0, or a BOS token.
-- previous: Its attention to the token before.
-- duplicate, induction: Its attention to earlier copies of the token, and to the tokens after those
--   copies, over the positions that have a copy.
-- entropy: That of its pattern, in nats. A sink counts as one more position.
-- sink: Its attention to a learned sink, as in GPT-OSS, which belongs to no token.
-- positions, with_copy: The positions that were read, and those that have a copy.
SELECT
    run, corpus, model, format('head:{}.{}', depth, head) AS component, depth, head,
    sum(s.first) / sum(s.positions) AS first, sum(s.previous) / sum(s.positions) AS previous,
    sum(s.duplicate) / nullif(sum(s.with_copy), 0) AS duplicate,
    sum(s.induction) / nullif(sum(s.with_copy), 0) AS induction, sum(s.entropy) / sum(s.positions) AS entropy,
    sum(s.positions)::BIGINT AS positions, sum(s.with_copy)::BIGINT AS with_copy,
    coalesce(sum(s.sink), 0) / sum(s.positions) AS sink
FROM (FROM stored.head_sums QUALIFY is_latest(precedence, corpus, model)) s
GROUP BY run, corpus, model, depth, head
