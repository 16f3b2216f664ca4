//! EKS' NodeConfig, as nodeadm reads it.
