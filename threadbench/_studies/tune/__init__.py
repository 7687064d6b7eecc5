"""``tune``: a search for the best settings, and fresh measurements that confirm the winner."""
