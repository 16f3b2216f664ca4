//! The five phases. Each decides from its key whether it has to run.

pub mod apply;
pub mod fetch;
pub mod hook;
pub mod seed;
pub mod warm_pool;
