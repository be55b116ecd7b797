"""All that is said to GitHub, and how its failures are told apart."""
