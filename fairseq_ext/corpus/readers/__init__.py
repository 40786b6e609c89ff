"""A reader for each format of parallel text. Each yields a `Record` for all that its file holds."""
