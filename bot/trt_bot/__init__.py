"""Talks to GitHub: webhook, events, store, dispatch, publishing and pages."""
