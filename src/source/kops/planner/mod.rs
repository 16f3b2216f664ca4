//! Turns kops' documents and the facts into a plan, without I/O.
