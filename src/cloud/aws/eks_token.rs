//! The token with which a node proves itself to EKS.
