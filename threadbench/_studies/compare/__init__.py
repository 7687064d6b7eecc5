"""``compare``: two sides, sampled until every row is clear."""
