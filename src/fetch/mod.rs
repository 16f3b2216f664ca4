//! HTTP, object stores and the asset cache.
