//! Finds out why a machine is not a working node.
