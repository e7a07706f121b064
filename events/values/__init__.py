"""A value to stored JSON and back: tags, declared types, changes and masking."""
