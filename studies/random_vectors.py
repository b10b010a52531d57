"""How close random vectors come to each other (thesis, appendix B)."""

from page import claim, open_store

store = open_store("random-vectors")
store.simulate()
packed = "SELECT cosine FROM random_maxima WHERE simulation = 'packing' AND d = 1024 AND m = ?"
few, many = (store.sql(packed, [count]).item() for count in (2000, 10_000))
claim(
    "B.2",
    f"{few:.3f}, {many:.3f}",
    abs(few - 0.16) <= 0.01 and many < 0.2,
    "Within 0.01, and under 0.2",
)
