//! How to tell that containerd and kubelet work.

use super::{CONTAINERD, KUBELET};
use crate::plan::{Check, Probe};

/// containerd reports itself started before its CRI plugin is, so the check asks the plugin.
pub fn containerd(socket: &str) -> Check {
    let method = "/runtime.v1.RuntimeService/Version".to_owned();
    Check { unit: CONTAINERD.into(), probe: Some(Probe::Grpc { socket: socket.into(), method }) }
}

pub const KUBELET_PORT: u16 = 10248;

pub fn kubelet(port: u16) -> Check {
    let url = format!("http://127.0.0.1:{port}/healthz").parse().ok();
    Check { unit: KUBELET.into(), probe: url.map(|url| Probe::Http { url }) }
}
