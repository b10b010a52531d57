"""Does swapping a bigram's direction move its consequent as far as swapping the whole state?"""

import polars as pl
from page import SMALL, heads, open_store, query, table

BIGRAMS, WINDOWS, CONTEXT = 6, 80, 6
CHOSEN = """WITH usual AS (SELECT a AS b, arg_max(b, count) AS usual FROM bigrams GROUP BY a)
    SELECT a, b, a_text || b_text AS text, c, c_text, usual
    FROM consequents JOIN usual USING (b) JOIN (SELECT a, b, count FROM bigrams) USING (a, b)
    WHERE c <> usual AND regexp_full_match(a_text || b_text || c_text, '( [a-z]+){3}')
    QUALIFY log_ratio = max(log_ratio) OVER (PARTITION BY a, b) ORDER BY count DESC"""
"""The commonest bigrams of words, each with its strongest consequent and b's usual follower."""
OCCURRENCES = """SELECT previous = $a AS is_bigram, previous_text AS first, p.text AS second,
        list(t.text ORDER BY place).array_to_string('') AS context
    FROM (
        SELECT * FROM positions
        WHERE token = $b AND position > $context + 1 AND regexp_full_match(previous_text, ' [a-z]+')
        QUALIFY row_number() OVER (PARTITION BY document, previous = $a ORDER BY position) = 1
    ) p JOIN sequences s USING (sequence), range(1, $context + 1) earlier(place), tokens t
    WHERE t.token = s.tokens[position - $context - 1 + place]
    GROUP BY sequence, position, previous, previous_text, p.text ORDER BY mix(sequence)"""

store = heads(SMALL, "swaps")
store.advantage(top=150)
chosen, rows = store.sql(CHOSEN).unique("b", keep="first", maintain_order=True).head(BIGRAMS), []
for a, b, text, consequent, consequent_text, usual in chosen.rows():
    found = store.sql(OCCURRENCES, {"a": a, "b": b, "context": CONTEXT})
    own, others = (found.filter(is_bigram=side).head(WINDOWS) for side in (True, False))
    # Each occurrence is paired with itself after another first token, which also occurs before b.
    pairs = own.select(
        prompt=pl.concat_str("context", "first", "second"),
        other=pl.concat_str("context", others["first"][: len(own)], "second"),
        answer=consequent,
        foil=usual,
        bigram=True,
    )
    mirrored = pairs.select(
        prompt="other", other="prompt", answer="foil", foil="answer", bigram=False
    )
    task = {"text_column": "prompt", "answer": "answer", "foil": "foil", "counterfactual": "other"}
    swaps = open_store(f"swaps-{a}-{b}")
    swaps.ingest(pl.concat([pairs, mirrored]), model=SMALL, answer_ids=True, **task)
    swaps.interchange("bigram", at="last", depths=2, randoms=1)
    names = {"Bigram": pl.lit(f"`{text}`"), "Consequent": pl.lit(f"`{consequent_text}`")}
    rows.append(query(swaps, "bigram-swaps").with_columns(**names))
table("bigram-swaps", *rows)
