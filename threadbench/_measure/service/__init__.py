"""Measuring a service: its server keeps running, and each measurement is one run of its load."""
