//! The AKS node config, as aks-node-controller reads it.
