//! Which AKS node image a node class means. The names are those of Karpenter's image families.

use super::class::Spec;
use super::size::Arch;
use crate::node::version::Version;
use crate::problem::Result;
use crate::userdata::input::invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ubuntu2004,
    Ubuntu2204,
    Ubuntu2404,
    AzureLinux2,
    AzureLinux3,
}

/// Hyper-V's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    First,
    Second,
}

impl Family {
    const ALL: [Self; 5] = [Self::Ubuntu2004, Self::Ubuntu2204, Self::Ubuntu2404, Self::AzureLinux2, Self::AzureLinux3];

    pub fn resolve(spec: &Spec, kubernetes: Version) -> Result<Self> {
        match spec.image_family() {
            "Ubuntu" if spec.has_trusted_launch() => Ok(Self::Ubuntu2204),
            "Ubuntu" if spec.is_fips() => Ok(Self::Ubuntu2004),
            "Ubuntu" if kubernetes >= Version(1, 34) => Ok(Self::Ubuntu2404),
            "Ubuntu" => Ok(Self::Ubuntu2204),
            "AzureLinux" if kubernetes >= Version(1, 32) => Ok(Self::AzureLinux3),
            "AzureLinux" => Ok(Self::AzureLinux2),
            name if name.starts_with("Windows") => Err(invalid("spec.imageFamily", "Windows is not supported")),
            name => Self::ALL.into_iter().find(|family| family.name() == name).ok_or_else(|| {
                let known = Self::ALL.map(Self::name).join(", ");
                invalid("spec.imageFamily", format_args!("expected one of Ubuntu, AzureLinux, {known}"))
            }),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ubuntu2004 => "Ubuntu2004",
            Self::Ubuntu2204 => "Ubuntu2204",
            Self::Ubuntu2404 => "Ubuntu2404",
            Self::AzureLinux2 => "AzureLinux2",
            Self::AzureLinux3 => "AzureLinux3",
        }
    }

    pub fn is_ubuntu(self) -> bool {
        matches!(self, Self::Ubuntu2004 | Self::Ubuntu2204 | Self::Ubuntu2404)
    }

    fn release(self) -> &'static str {
        match self {
            Self::Ubuntu2004 => "20.04",
            Self::Ubuntu2204 => "22.04",
            Self::Ubuntu2404 => "24.04",
            Self::AzureLinux2 => "v2",
            Self::AzureLinux3 => "v3",
        }
    }
}

pub struct Image<'a> {
    pub family: Family,
    pub arch: Arch,
    pub generation: Generation,
    pub spec: &'a Spec,
}

impl Image<'_> {
    pub fn distro(&self) -> Result<String> {
        let (fips, trusted) = (self.spec.is_fips(), self.spec.has_trusted_launch());
        let (arm, second) = (self.arch == Arch::Arm64, self.generation == Generation::Second);
        let family_has_it = match self.family {
            Family::Ubuntu2004 => fips && !trusted && !arm,
            Family::Ubuntu2204 => !fips || trusted,
            Family::Ubuntu2404 => !fips,
            Family::AzureLinux2 => !fips || !(trusted || arm),
            Family::AzureLinux3 => !fips || !trusted,
        };
        let machine_has_it = if arm { second && !trusted } else { second || !trusted };
        if !family_has_it || !machine_has_it {
            let cause = "has no image for this mix of architecture, generation, fipsMode and trustedLaunch";
            return Err(invalid(
                "spec.imageFamily",
                format_args!("{} {cause}; --distro names one", self.family.name()),
            ));
        }
        let part = |present: bool, text: &'static str| if present { text } else { "" };
        let (arm, fips, trusted) = (part(arm, "-arm64"), part(fips, "-fips"), part(trusted, "-tl"));
        let (release, second) = (self.family.release(), part(second, "-gen2"));
        Ok(match self.family.is_ubuntu() {
            true => format!("aks-ubuntu{arm}{fips}-containerd-{release}{trusted}{second}"),
            false => format!("aks-azurelinux-{release}{arm}{second}{fips}{trusted}"),
        })
    }
}
