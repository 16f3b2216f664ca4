//! Parts of a node that every source shares.
