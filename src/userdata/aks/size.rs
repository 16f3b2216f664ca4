//! A VM size: its processors, memory and GPU.

use std::str::FromStr;

use super::convert::{self, GIB};
use super::pool::{Pool, SIZE_LABELS};
use crate::problem::{Code, Problem, Result};
use crate::userdata::input::{invalid, require};

// The NVIDIA sizes that Karpenter 1.14 supports, in lower case and without `standard_` and `_promo`.
const CUDA: &str = "nc6 nc12 nc24 nc24r nc6s_v2 nc12s_v2 nc24s_v2 nc24rs_v2 nc6s_v3 nc12s_v3 nc24s_v3 nc24rs_v3 \
    nc4as_t4_v3 nc8as_t4_v3 nc16as_t4_v3 nc64as_t4_v3 nc24ads_a100_v4 nc48ads_a100_v4 nc96ads_a100_v4 \
    nc40ads_h100_v5 nc80adis_h100_v5 nd6s nd12s nd24s nd24rs nd40rs_v2 nd40s_v3 nd96ams_v4 nd96asr_v4 \
    nd96ams_a100_v4 nd96ams_a100_flex_v4 nd96amsf_a100_v4 nd96amsr_a100_v4 nd96amsrf_a100_v4 nd112amsr_a100_v4 \
    nd112asr_a100_v4 nd120amsr_a100_v4 nd120asr_a100_v4 nd96is_h100_v5 nd96is_flex_h100_v5 nd96is_noib_h100_v5 \
    nd96isf_h100_v5 nd96isr_h100_v5 nd96isrf_h100_v5 nd96is_h200_v5 nd96isf_h200_v5 nd96isr_h200_v5 \
    nd96isrf_h200_v5 nd128isr_ndr_gb200_v6 nd128isr_gb300_v6 nv6 nv12 nv24 nv24r nv12s_v3 nv24s_v3 nv48s_v3";
const GRID: &str = "nc8ads_a10_v4 nc16ads_a10_v4 nc32ads_a10_v4 nv6ads_a10_v5 nv12ads_a10_v5 nv18ads_a10_v5 \
    nv36ads_a10_v5 nv36adms_a10_v5 nv72ads_a10_v5 nc24lds_xl_rtxpro6000bse_v6 nc36ds_xl_rtxpro6000bse_v6 \
    nc36lds_xl_rtxpro6000bse_v6 nc72ds_xl_rtxpro6000bse_v6 nc72lds_xl_rtxpro6000bse_v6 nc144ds_xl_rtxpro6000bse_v6 \
    nc144lds_xl_rtxpro6000bse_v6 nc288ds_xl_rtxpro6000bse_v6 nc288lds_xl_rtxpro6000bse_v6";

/// With the API's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuDriver {
    Grid = 2,
    Cuda = 3,
}

impl GpuDriver {
    pub fn of_size(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let name = name.strip_suffix("_promo").unwrap_or(&name).strip_prefix("standard_")?;
        let lists = [(Self::Grid, GRID), (Self::Cuda, CUDA)];
        lists.into_iter().find(|(_, sizes)| sizes.split(' ').any(|size| size == name)).map(|(driver, _)| driver)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    /// In a size's name, a `p` among the letters after the CPU count means Arm. Grace Blackwell sizes lack it.
    pub fn of_size(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let features = name.split('_').nth(1).and_then(|kind| kind.rsplit(|c: char| c.is_ascii_digit()).next());
        let is_arm = features.is_some_and(|features| features.contains('p')) || name.contains("_gb");
        if is_arm { Self::Arm64 } else { Self::Amd64 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl FromStr for Arch {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Amd64, Self::Arm64].into_iter().find(|arch| arch.name() == text);
        known.ok_or_else(|| Problem::new(Code::InputInvalid, "the architecture must be amd64 or arm64"))
    }
}

pub struct Size {
    pub name: String,
    pub cpus: f64,
    pub memory_gib: f64,
}

/// What is left out comes from a NodeClaim, or from a pool that allows a single size.
pub struct SizeOptions {
    pub name: Option<String>,
    pub cpus: Option<String>,
    /// All that the size has.
    pub memory: Option<String>,
    /// What Karpenter expects to be left of it.
    pub capacity: Option<String>,
    pub overhead: f64,
}

impl SizeOptions {
    pub fn resolve(&self, pool: &Pool) -> Result<Size> {
        let name = self.name.as_ref().or_else(|| SIZE_LABELS.iter().find_map(|key| pool.labels.get(*key)));
        let name = name.ok_or_else(|| invalid("--vm-size", "is needed, since the manifests name no single size"))?;
        let is_name = name.contains('_') && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        require(is_name, "--vm-size", "expected a name such as Standard_D4s_v5")?;

        let cpus = first_given([(&self.cpus, "--cpus"), (&pool.capacity.cpu, "status.capacity.cpu")])?;
        let cpus = cpus.ok_or_else(|| invalid("--cpus", "is needed, since no NodeClaim gives a capacity"))?;
        let memory_gib = match first_given([(&self.memory, "--memory")])? {
            Some(bytes) => bytes / GIB,
            None => {
                let sources =
                    [(&self.capacity, "--memory-capacity"), (&pool.capacity.memory, "status.capacity.memory")];
                let missing = || invalid("--memory", "is needed, since no NodeClaim gives a capacity");
                convert::memory_before_overhead(first_given(sources)?.ok_or_else(missing)?, self.overhead)?
            }
        };
        Ok(Size { name: name.clone(), cpus, memory_gib })
    }
}

fn first_given<const N: usize>(sources: [(&Option<String>, &str); N]) -> Result<Option<f64>> {
    let Some((Some(text), place)) = sources.into_iter().find(|(text, _)| text.is_some()) else { return Ok(None) };
    let number = convert::quantity(text, place)?;
    // A bare 16 would be bytes, and no size has under a quarter of a GiB.
    let least = if place.contains("memory") { GIB / 4.0 } else { 1.0 };
    require(number >= least, place, format_args!("{text:?} is less than any VM has; check its unit"))?;
    Ok(Some(number))
}
