"""The built-in rules, one file for each family of operators. Files that start with `_` hold their shared steps."""
