//! An instance's local disks.
