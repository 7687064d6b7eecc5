"""``tune``: a search, and the proof of its winner."""
