//! Where each thing is kept.

pub const PHASES: &str = "/var/lib/nodeupd/phases.json";
/// The newest config that was valid, whether or not it has been applied.
pub const FETCHED: &str = "/var/lib/nodeupd/fetched.json";
/// The config of the last apply that ended healthy.
pub const APPLIED: &str = "/var/lib/nodeupd/applied.json";
/// An outline of the plan of that apply.
pub const RENDERED: &str = "/var/lib/nodeupd/rendered.json";
pub const HISTORY: &str = "/var/lib/nodeupd/history.json";
/// The configs that the node can go back to, by hash.
pub const REVISIONS: &str = "/var/lib/nodeupd/revisions";
pub const PAUSED: &str = "/var/lib/nodeupd/paused.json";
/// nodeup's unit, in case the node is to be handed back.
pub const RETIRED_UNIT: &str = "/var/lib/nodeupd/kops-configuration.service";
/// What the node has from its fleet: its revision, and the keys that wait for a certificate.
pub const FLEET: &str = "/var/lib/nodeupd/fleet";
pub const ENGINE: &str = "/var/lib/nodeupd/engine";

/// May be baked into an image, and may be deleted.
pub const CACHE: &str = "/var/cache/nodeupd";

/// Lasts for one boot.
pub const RUNTIME: &str = "/run/nodeupd";
pub const STATUS: &str = "/run/nodeupd/status.json";
pub const SOCKET: &str = "/run/nodeupd/control.sock";
pub const LOCK: &str = "/run/nodeupd/lock";
