"""Encoders, recurrent cores, action heads, critics and mixers."""
