//! The formats that describe a node. Each keeps its wire types to itself.

pub mod kops;
