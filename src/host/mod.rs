//! The only code that changes the machine. It decides nothing: the engine says what to do, and when.

pub mod accounts;
pub mod cri;
pub mod disks;
pub mod files;
mod folder;
pub mod hosts;
pub mod images;
pub mod modules;
pub mod mounts;
pub mod packages;
pub mod probe;
pub mod program;
pub mod random;
pub mod selinux;
pub mod sysctl;
pub mod systemd;
pub mod temporary_containerd;
pub mod volumes;
