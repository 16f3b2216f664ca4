//! Cilium's file systems, and its credentials for etcd.

use crate::node::KUBELET;
use crate::node::distribution::Family;
use crate::node::unit::{self, UnitFile};
use crate::plan::{Builder, Directory, File, Format, Unit, UnitName};
use crate::problem::Result;
use crate::source::kops::planner::{Context, Needs, Subject};

const BPF_UNIT: &str = "sys-fs-bpf.mount";

pub fn needs(needs: &mut Needs) {
    let families = [Family::Debian, Family::Rhel, Family::Immutable];
    needs.facts.paths.extend(families.map(|family| family.unit_folder().join(BPF_UNIT)));
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    if cx.config.use_cilium_etcd {
        etcd_credentials(cx, plan)?;
    }
    if cx.config.networking.cilium.is_none() {
        return Ok(());
    }
    // Once the unit has mounted it, it must stay in the plan.
    let has_unit = cx.facts.files.contains_key(&cx.distribution.unit_folder().join(BPF_UNIT));
    if has_unit || !cx.facts.bpffs_mounted {
        let (name, file) = mount(cx, plan, "bpffs", "/sys/fs/bpf", "bpf")?;
        plan.add(file).lasting().restarts(name).disruptive("mounting the BPF file system again drops Cilium's maps");
    }
    // The agent's programs are attached to this one, so a changed unit waits for the next boot.
    let (_, file) = mount(cx, plan, "cgroup2", "/run/cilium/cgroupv2", "cgroup2")?;
    plan.add(file).lasting();
    Ok(())
}

/// Plans the unit, and gives its name and its definition.
fn mount(cx: &Context, plan: &mut Builder, what: &str, path: &str, filesystem: &str) -> Result<(UnitName, File)> {
    let name = unit::mount_name(path.as_ref());
    let definition = UnitFile::described(&format!("{what} for Cilium"))
        .section("Unit", [("DefaultDependencies", "no"), ("Before", "local-fs.target umount.target kubelet.service")])
        .section("Mount", [("What", what), ("Where", path), ("Type", filesystem)])
        .wanted_by("multi-user.target");
    plan.add(Unit::running(&name)).lasting();
    let file = cx.unit_file(&name, definition.render()?);
    Ok((name, file))
}

fn etcd_credentials(cx: &Context, plan: &mut Builder) -> Result<()> {
    let (folder, name, signer) = ("/etc/kubernetes/pki/cilium", "etcd-client-cilium", "etcd-clients-ca-cilium");
    plan.add(File::new(format!("{folder}/etcd-ca.crt"), Format::Pem, cx.ca(signer)?).mode(0o600));
    let issued = cx.certificate(plan, name, signer, Subject::client("cilium"))?;
    let certificate = issued.certificate_file(format!("{folder}/{name}.crt"));
    let key = issued.key_file(format!("{folder}/{name}.key"));
    if cx.role.has_api_server() {
        plan.add(Directory::new(folder));
        plan.add(certificate);
        plan.add(key);
    } else {
        plan.add(certificate).only_before(KUBELET);
        plan.add(key.mode(0o400)).only_before(KUBELET);
    }
    Ok(())
}
