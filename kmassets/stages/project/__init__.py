"""A folder with a kmassets.toml: its settings, and the stages applied to them."""
