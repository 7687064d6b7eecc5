"""``gpt2_autocomplete``: text completion from end to end."""
