//! When the node's certificates expire.
