-- One generated text's score, by the judge that was last asked about this corpus and model.
-- Key: run, text
-- run: The run that wrote the text.
-- text, judge, score: As in generations.
SELECT written AS run, j.corpus, j.model, text, judge, score
FROM (
    SELECT j.*, concat(judge, spec ->> 'digest', spec ->> '$.function.digest') AS definition
    FROM stored.judgements j JOIN stored.manifests USING (run)
    QUALIFY definition = arg_max(definition, j.precedence) OVER (PARTITION BY j.corpus, j.model)
) j
QUALIFY is_latest(precedence, written)
