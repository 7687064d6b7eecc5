"""What a report says, as a Page."""
