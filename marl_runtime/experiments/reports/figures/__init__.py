"""A report's figures. They are drawn without pyplot, so no screen is needed and no global state changes."""
