//! The documents that kops writes for a node.
