//! Node labels and taints.
