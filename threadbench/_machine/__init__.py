"""What the hardware is, and how much of it this process may use."""
