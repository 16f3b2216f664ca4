//! What control-plane, API-server and gossip nodes get, and how other nodes find them.

mod access;
mod api_server;
mod authentication;
mod cloud_config;
mod component;
mod controllers;
mod discovery;
mod etcd;
mod hosts;
pub mod keyset;
mod kops_controller;
mod protokube;
mod store;
#[cfg(test)]
mod tests;

use super::{Context, Needs};
use crate::plan::Builder;
use crate::problem::Result;
use crate::source::kops::release::Release;
use crate::source::kops::schema::{BootConfig, NodeupConfig};

pub fn needs(needs: &mut Needs, boot: &BootConfig, config: &NodeupConfig, release: Release) {
    cloud_config::needs(needs, boot);
    protokube::needs(needs, boot, config, release);
    if boot.instance_group_role.has_api_server() {
        api_server::needs(needs, boot, config);
        kops_controller::signers(config).for_each(|signer| keyset::need(needs, config, signer));
    }
    if boot.instance_group_role.is_control_plane() {
        access::needs(needs, config, release);
        discovery::needs(needs, config);
        etcd::needs(needs, config, release);
    }
}

/// Comes after the rest of the node, since it adds to what is planned: see [`protokube`].
pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    hosts::plan(cx, plan);
    cloud_config::plan(cx, plan)?;
    protokube::plan(cx, plan)?;
    if cx.role.has_api_server() {
        api_server::plan(cx, plan)?;
        access::plan_kubectl(cx, plan)?;
    }
    if cx.role.is_control_plane() {
        controllers::plan(cx, plan)?;
        etcd::plan(cx, plan)?;
        kops_controller::plan(cx, plan)?;
        access::plan_channels(cx, plan)?;
        discovery::plan(cx, plan)?;
    }
    Ok(())
}
