"""Results as text and pictures. Nothing here measures."""
