"""The built-in scenarios. Each `make` takes the options that only its scenario has."""
