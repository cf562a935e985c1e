"""Self-play on real games, judged by opponents and best responses that it never trained against."""
