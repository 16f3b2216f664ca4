//! The client of kops-controller's bootstrap endpoint.
