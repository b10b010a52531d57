"""Do near copies cross the splits of the text, and does that move a bigram probe's score?"""

from itertools import pairwise

import numpy as np
import polars as pl
from page import SMALL, heads, query, table
from sklearn.feature_extraction.text import CountVectorizer

store = heads(SMALL, "copies")
documents = store.sql("SELECT sequence, split, tokens FROM sequences ORDER BY sequence")
pairs = CountVectorizer(analyzer=pairwise, binary=True)
bigrams = pairs.fit_transform(documents["tokens"].to_list())
test, train = (bigrams[(documents["split"] == split).to_numpy()] for split in ("test", "train"))
common = (test @ train.T).toarray()
jaccard = common / (test.sum(1) + train.sum(1).T - common)
test_overlap = documents.filter(split="test").select("sequence", overlap=np.ravel(jaccard.max(1)))
store.put("test_overlap", test_overlap)

store.probe(top=200, spread=20, depths=2, pool_tokens=0, validation_tokens=0, test_tokens=1000)
features = store.sql("SELECT DISTINCT feature FROM probe_scores ORDER BY feature")["feature"]
store.trace([f"probe:{feature}@2" for feature in features], sql="SELECT sequence FROM test_overlap")
table("near-copies", pl.concat(query(store, "near-copies", most=most) for most in (1.1, 0.7, 0.5)))
