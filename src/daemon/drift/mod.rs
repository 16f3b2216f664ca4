//! Notices and repairs what others change.
