"""File primitives: atomic writes, hashes, tables, archives and images."""
