//! A resource: what is wanted, and how it relates to the others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::{
    AptSource, Asset, BindMount, Call, Certificate, Command, Container, Directory, File, Guard, Hosts, Id, Image,
    ImageSource, Kind, Link, Module, Package, Sysctl, Unit, UnitName, Unpack, User, Volume,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub id: Id,
    pub spec: Spec,
    /// What must be in place first. The builder adds the needs that follow from the resource itself.
    pub needs: BTreeSet<Id>,
    /// Units that must restart when this changes. One that the plan does not name restarts only if it is active.
    pub restarts: BTreeSet<UnitName>,
    /// The only units that wait for this. If there are none, all do.
    pub only_before: BTreeSet<UnitName>,
    /// Why changing it would disturb running pods, if it would.
    pub disruption: Option<String>,
    /// Why a change to it must never be taken back, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_way: Option<String>,
    /// By name, which is unique in a plan.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub guards: BTreeMap<String, Guard>,
    /// Containers that must restart when this changes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub read_by: BTreeSet<Container>,
    /// The containers of the static pod whose manifest this is.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub runs: BTreeSet<Container>,
    /// A first boot may start the other units without it.
    #[serde(skip)]
    pub may_be_late: bool,
    /// It stays as it is when a later plan drops it.
    pub lasting: bool,
    /// It exists for nodeupd's own guarantees, and the source's own program would not make it.
    pub extra: bool,
}

impl Resource {
    pub fn new(spec: Spec) -> Self {
        let (needs, restarts, only_before, disruption, one_way, guards, read_by, runs) = Default::default();
        Self {
            id: spec.id(),
            spec,
            needs,
            restarts,
            only_before,
            disruption,
            one_way,
            guards,
            read_by,
            runs,
            may_be_late: false,
            lasting: false,
            extra: false,
        }
    }

    pub fn needs(&mut self, id: Id) -> &mut Self {
        self.needs.insert(id);
        self
    }

    pub fn restarts(&mut self, unit: impl Into<UnitName>) -> &mut Self {
        self.restarts.insert(unit.into());
        self
    }

    pub fn only_before(&mut self, unit: impl Into<UnitName>) -> &mut Self {
        self.only_before.insert(unit.into());
        self
    }

    pub fn disruptive(&mut self, reason: impl Into<String>) -> &mut Self {
        self.disruption = Some(reason.into());
        self
    }

    pub fn one_way(&mut self, reason: impl Into<String>) -> &mut Self {
        self.one_way = Some(reason.into());
        self
    }

    pub fn guard(&mut self, name: impl Into<String>, guard: Guard) -> &mut Self {
        self.guards.insert(name.into(), guard);
        self
    }

    pub fn may_be_late(&mut self) -> &mut Self {
        self.may_be_late = true;
        self
    }

    pub fn lasting(&mut self) -> &mut Self {
        self.lasting = true;
        self
    }

    pub fn extra(&mut self) -> &mut Self {
        self.extra = true;
        self
    }

    pub fn id(&self) -> Id {
        self.id.clone()
    }
}

macro_rules! specs {
    ($($variant:ident($spec:ty),)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Spec {
            $($variant($spec),)*
        }

        $(impl From<$spec> for Spec {
            fn from(spec: $spec) -> Self {
                Self::$variant(spec)
            }
        })*
    };
}

specs! {
    Asset(Asset),
    Certificate(Certificate),
    Module(Module),
    Volume(Volume),
    Mount(BindMount),
    User(User),
    AptSource(AptSource),
    Package(Package),
    Directory(Directory),
    File(File),
    Link(Link),
    Unpack(Unpack),
    Sysctl(Sysctl),
    Hosts(Hosts),
    Command(Command),
    Call(Call),
    Unit(Unit),
    Image(Image),
}

impl Spec {
    pub fn id(&self) -> Id {
        match self {
            Self::Asset(asset) => asset.id(),
            Self::Certificate(certificate) => Id::new(Kind::Certificate, &certificate.name),
            Self::Module(module) => Id::new(Kind::Module, &module.name),
            Self::Volume(volume) => Id::of_path(Kind::Volume, &volume.path),
            Self::Mount(mount) => Id::of_path(Kind::Mount, &mount.path),
            Self::User(user) => Id::new(Kind::User, &user.name),
            Self::AptSource(source) => Id::new(Kind::AptSource, &source.name),
            Self::Package(package) => Id::new(Kind::Package, &package.name),
            Self::Directory(directory) => Id::of_path(Kind::Directory, &directory.path),
            Self::File(file) => Id::of_path(Kind::File, &file.path),
            Self::Link(link) => Id::of_path(Kind::Link, &link.path),
            Self::Unpack(unpack) => Id::new(Kind::Unpack, format!("{}:{}", unpack.asset.name, unpack.into.display())),
            Self::Sysctl(sysctl) => Id::new(Kind::Sysctl, &sysctl.key),
            Self::Hosts(hosts) => Id::new(Kind::Hosts, &hosts.name),
            Self::Command(command) => Id::new(Kind::Command, &command.name),
            Self::Call(Call::Ipv6Prefix) => Id::new(Kind::Call, "ipv6-prefix"),
            Self::Call(Call::Discovery(_)) => Id::new(Kind::Call, "discovery"),
            Self::Unit(unit) => Id::new(Kind::Unit, &unit.name),
            Self::Image(Image { source: ImageSource::Import(asset), .. }) => Id::new(Kind::Image, &asset.name),
            Self::Image(Image { source: ImageSource::Pull(reference), .. }) => Id::new(Kind::Image, reference),
        }
    }

    /// The path that this makes, fills or mounts on.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Volume(Volume { path, .. })
            | Self::Mount(BindMount { path, .. })
            | Self::Directory(Directory { path, .. })
            | Self::File(File { path, .. })
            | Self::Link(Link { path, .. })
            | Self::Unpack(Unpack { into: path, .. }) => Some(path),
            _ => None,
        }
    }

    /// Whether systemd reads this as a unit, a drop-in or its own settings, and so must reload after it changes.
    pub fn is_unit_file(&self) -> bool {
        const FOLDERS: [&str; 5] = [
            "/etc/systemd/system.conf.d",
            "/etc/systemd/system",
            "/run/systemd/system",
            "/lib/systemd/system",
            "/usr/lib/systemd/system",
        ];
        matches!(self, Self::File(_) | Self::Link(_))
            && self.path().is_some_and(|path| FOLDERS.iter().any(|folder| path.starts_with(folder)))
    }
}
