//! One module per cloud provider: metadata, proof of identity and API calls.
