//! Joining a cluster with a bootstrap token.
