//! What only control-plane, API-server and gossip nodes get.

pub mod keyset;
