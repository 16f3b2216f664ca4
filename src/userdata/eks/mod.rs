//! AL2023 user data from an eksctl ClusterConfig.
