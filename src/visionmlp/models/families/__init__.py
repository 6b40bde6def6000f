"""The papers' own networks: each file is a block and a table of variants."""
