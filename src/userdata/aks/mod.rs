//! AKS provisioning data from Karpenter's objects.
