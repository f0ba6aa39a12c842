"""Secateur beside real Hermes and OpenAI Agents' `SQLiteSession`, on the same work."""
