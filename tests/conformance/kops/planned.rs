//! A plan as the cases see it: each path that it makes, with archives unpacked, and what waits for what.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeupd::plan::{Asset, Content, Id, Layout, Owner, Part, Resource, Spec, Unit, Unpack};
use serde_json::{Value, json};

use super::expected::stand_in;

/// The members of each archive, by its file name.
pub type Archives = BTreeMap<String, Vec<String>>;

/// An archive lacks what the plan takes from it.
#[derive(Debug)]
pub struct MissingMember(String);

impl fmt::Display for MissingMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Planned<'a> {
    pub resources: &'a [Resource],
    pub paths: BTreeMap<PathBuf, Entry<'a>>,
    by_id: BTreeMap<&'a Id, &'a Resource>,
}

pub struct Entry<'a> {
    pub resource: &'a Resource,
    pub body: Body,
    pub mode: u32,
    pub owner: Owner,
    pub only_if_absent: bool,
}

pub enum Body {
    Directory,
    Link(PathBuf),
    Bytes(Vec<u8>),
    /// `url` and `member`, as in a case.
    Asset(Value),
}

impl<'a> Planned<'a> {
    /// Fails where applying would: if an archive lacks a member that the plan requires.
    pub fn new(resources: &'a [Resource], archives: &Archives) -> Result<Self> {
        let by_id = resources.iter().map(|resource| (&resource.id, resource)).collect();
        let mut planned = Self { resources, paths: BTreeMap::new(), by_id };
        for resource in resources {
            for (path, entry) in planned.entries(resource, archives)? {
                let path: PathBuf = path.components().collect();
                ensure!(planned.paths.insert(path.clone(), entry).is_none(), "{} is made twice", path.display());
            }
        }
        Ok(planned)
    }

    fn entries(&self, resource: &'a Resource, archives: &Archives) -> Result<Vec<(PathBuf, Entry<'a>)>> {
        let entry =
            |body, mode, owner: &Owner| Entry { resource, body, mode, owner: owner.clone(), only_if_absent: false };
        let root = Owner::default();
        Ok(match &resource.spec {
            Spec::File(file) => {
                let plain = entry(self.body(&file.content, archives)?, file.mode, &file.owner);
                vec![(file.path.clone(), Entry { only_if_absent: file.only_if_absent, ..plain })]
            }
            Spec::Directory(folder) => vec![(folder.path.clone(), entry(Body::Directory, folder.mode, &folder.owner))],
            Spec::Link(link) => vec![(link.path.clone(), entry(Body::Link(link.target.clone()), 0o777, &root))],
            Spec::Unpack(unpack) if unpack.layout == Layout::Programs => {
                let programs = self.programs(unpack, archives)?.into_iter();
                programs.map(|(path, body)| (path, entry(body, 0o755, &root))).collect()
            }
            _ => Vec::new(),
        })
    }

    fn body(&self, content: &Content, archives: &Archives) -> Result<Body> {
        Ok(match content {
            Content::Bytes(bytes) => Body::Bytes(bytes.clone()),
            Content::Template(parts) => Body::Bytes(rendered(parts).into_bytes()),
            Content::Asset { asset, member: None } => Body::Asset(json!({"url": self.asset(asset)?.urls[0]})),
            Content::Asset { asset, member: Some(pattern) } => {
                let asset = self.asset(asset)?;
                let found: Vec<_> = members(asset, archives).filter(|member| pattern.matches(member)).collect();
                ensure!(!found.is_empty(), MissingMember(format!("{} has no member {}", asset.name, pattern.0)));
                ensure!(found.len() == 1, "{} has {} members that match {}", asset.name, found.len(), pattern.0);
                Body::Asset(json!({"url": asset.urls[0], "member": found[0]}))
            }
        })
    }

    fn programs(&self, unpack: &Unpack, archives: &Archives) -> Result<Vec<(PathBuf, Body)>> {
        let asset = self.asset(&unpack.asset)?;
        let program =
            |member| Some((unpack.target(member)?, Body::Asset(json!({"url": asset.urls[0], "member": member}))));
        let programs: Vec<_> = members(asset, archives).filter_map(program).collect();
        let missing = MissingMember(format!("{} has no member for {}", asset.name, unpack.into.display()));
        ensure!(!unpack.required || !programs.is_empty(), missing);
        Ok(programs)
    }

    pub fn asset(&self, id: &Id) -> Result<&'a Asset> {
        let spec = self.by_id.get(id).map(|resource| &resource.spec);
        spec.and_then(|spec| if let Spec::Asset(asset) = spec { Some(asset) } else { None })
            .with_context(|| format!("{id} is not planned"))
    }

    pub fn unit(&self, name: &str) -> Option<(&'a Resource, &'a Unit)> {
        self.resources.iter().find_map(|resource| match &resource.spec {
            Spec::Unit(unit) if unit.name.as_str() == name => Some((resource, unit)),
            _ => None,
        })
    }

    pub fn maker(&self, path: impl AsRef<Path>) -> Option<&'a Resource> {
        self.paths.get(path.as_ref()).map(|entry| entry.resource)
    }

    /// All that must be in place before this, however indirectly.
    pub fn awaited_by(&self, resource: &'a Resource) -> BTreeSet<&'a Id> {
        let (mut found, mut open) = (BTreeSet::new(), vec![resource]);
        while let Some(next) = open.pop() {
            open.extend(next.needs.iter().filter(|need| found.insert(*need)).filter_map(|need| self.by_id.get(need)));
        }
        found
    }
}

fn members<'a>(asset: &Asset, archives: &'a Archives) -> impl Iterator<Item = &'a str> + use<'a> {
    let listed = archives.get(&asset.name).into_iter().flatten();
    listed.filter(|member| !member.ends_with('/')).map(|member| member.trim_start_matches("./"))
}

fn rendered(parts: &[Part]) -> String {
    let text = |part: &Part| match part {
        Part::Text(text) => text.clone(),
        Part::Certificate(name) => stand_in("cert", name),
        Part::Key(name) => stand_in("key", name),
        Part::Base64(inner) => BASE64_STANDARD.encode(rendered(inner)),
    };
    parts.iter().map(text).collect()
}
