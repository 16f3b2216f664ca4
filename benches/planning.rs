//! Times parsing and planning for a control plane: `cargo bench --bench planning [CASE]`.

#[path = "../tests/conformance/kops/case.rs"]
mod case;

use std::env;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nodeupd::source::kops::schema::{BootConfig, NodeupConfig};

const DEFAULT_CASE: &str = "minimal-aws.master-us-test-1a";
const RUNS: usize = 101;
const TARGET: Duration = Duration::from_millis(10);

fn main() -> Result<()> {
    let cases = env::var_os("NODEUPD_CASES").unwrap_or_else(|| "../shared/conformance".into());
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join(cases).join("kops");
    if !cases.is_dir() {
        eprintln!("Skipping the benchmark: {} does not exist. NODEUPD_CASES names the cases' folder.", cases.display());
        return Ok(());
    }
    let name = env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_else(|| DEFAULT_CASE.to_owned());
    let case = case::Case::read(&cases.join(&name))?;
    let inputs = case.gather()?;
    let parsing = median(|| {
        BootConfig::parse(&case.boot)?.value.verify(&case.config)?;
        Ok(NodeupConfig::parse(&case.config)?)
    })?;
    // This includes parsing the keysets and manifests from the state store.
    let planning = median(|| Ok(inputs.plan()?))?;
    println!("{name}: {} resources, median of {RUNS} runs", inputs.plan()?.resources().len());
    for (step, time) in [("parse", parsing), ("plan", planning), ("both", parsing + planning)] {
        println!("{step:<6}{:8.2} ms", time.as_secs_f64() * 1e3);
    }
    ensure!(cfg!(debug_assertions) || parsing + planning < TARGET, "slower than the target of {TARGET:?}");
    Ok(())
}

fn median<T>(work: impl Fn() -> Result<T>) -> Result<Duration> {
    let time = |_| {
        let start = Instant::now();
        black_box(work()?);
        Ok(start.elapsed())
    };
    let mut times = (0..RUNS).map(time).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[RUNS / 2])
}
