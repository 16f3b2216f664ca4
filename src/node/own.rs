//! nodeupd's own program and units, as its packages install them.

pub const PROGRAM: &str = "/usr/bin/nodeupd";
pub const UNIT: &str = "nodeupd.service";
/// Its start ends once the node works.
pub const WAIT_UNIT: &str = "nodeupd-wait.service";

/// Each with its text.
pub const UNITS: [(&str, &str); 2] = [
    (UNIT, include_str!("../../units/nodeupd.service")),
    (WAIT_UNIT, include_str!("../../units/nodeupd-wait.service")),
];
