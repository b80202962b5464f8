"""What outlives the service: policy changes, decisions and labels, in SQLite or PostgreSQL."""
