//! Repair of what others have changed.
