"""Plain containers and geometry that every other part shares. Importing the folder itself loads nothing."""
