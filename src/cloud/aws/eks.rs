//! The EKS API.
