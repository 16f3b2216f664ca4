//! The insides of the `nodeupd` program, shared with its tests and benchmarks.
//!
//! This library is not an interface: nodeupd's public surface is its command line, settings and output.
//! `docs/architecture.md` says how the modules fit together.
#![doc(hidden)]
#![deny(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

pub mod check;
pub mod cli;
pub mod cloud;
pub mod daemon;
pub mod diagnosis;
pub mod digest;
pub mod engine;
pub mod facts;
pub mod fetch;
pub mod fleet;
mod guarded;
pub mod host;
pub mod input;
pub mod node;
pub mod pki;
pub mod plan;
pub mod problem;
pub mod progress;
pub mod report;
pub mod secret;
pub mod settings;
pub mod source;
pub mod state;
pub mod userdata;
