SELECT component, first, previous, duplicate, induction, entropy, nullif(sink, 0) AS sink FROM head_statistics
QUALIFY 5 >= least(
    row_number() OVER (ORDER BY previous DESC, component),
    row_number() OVER (ORDER BY duplicate DESC, component),
    row_number() OVER (ORDER BY induction DESC, component)
)
ORDER BY depth, head
