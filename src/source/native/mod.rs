//! nodeupd's own TOML: a whole node, or additions to another source.
