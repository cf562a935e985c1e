"""Competitive games: self-play, and measuring each side against random play and past policies."""
