//! The cloud clients against small local servers: what a node's join does not reach, or cannot show.

mod aws;
mod discovery;
mod facts;
mod identity;
mod mock;
