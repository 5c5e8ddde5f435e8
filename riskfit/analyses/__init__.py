"""The analyses, each in a folder of its own."""
