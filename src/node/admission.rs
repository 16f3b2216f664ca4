//! Whether the cluster has let the node in.
