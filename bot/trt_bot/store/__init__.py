"""The database, which is the truth: its tables, its migrations and how it is opened."""
