"""``compare``: measuring two sides until every row has a clear verdict."""
