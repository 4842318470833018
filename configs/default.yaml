# What trains when no recipe is named: every key at its own default. `detect keys` lists them.
