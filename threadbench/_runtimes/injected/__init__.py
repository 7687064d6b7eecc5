"""Code that runs inside the user's own Python, which may be older and may lack threadbench.

This folder goes on that program's PYTHONPATH, so its modules use the standard library alone.
"""

import os

FOLDER = os.path.dirname(__file__)
