"""Small tasks with known optima, which every algorithm must solve on its default settings."""
