//! The single conversions, and the table of GPU sizes.

use anyhow::{Context, Result, bail, ensure};
use nodeupd::userdata::aks::convert;
use nodeupd::userdata::aks::size::GpuDriver;
use nodeupd::userdata::input;
use serde_json::{Value, json};

use super::text;

pub fn check(kind: &str, vectors: &Value) -> Result<()> {
    for vector in vectors.as_array().context("a list")? {
        let (given, expected) = (&vector["input"], &vector["output"]);
        // Where Karpenter drops a log size in silence, or sends 0 for it, nodeupd refuses it.
        let is_lost = kind == "containerLogMaxSizeMB" && *given != "" && (expected.is_null() || *expected == 0);
        match converted(kind, given) {
            Err(_) if is_lost => {}
            Ok(output) if is_lost && expected.is_null() => bail!("{given} is accepted, as {output}"),
            output => {
                let output = output?;
                let same = output == *expected || output.as_f64().is_some_and(|it| Some(it) == expected.as_f64());
                ensure!(same, "{given}: expected {expected}, got {output}");
            }
        }
    }
    Ok(())
}

fn converted(kind: &str, given: &Value) -> Result<Value> {
    Ok(match kind {
        "resourceGroupLabel" => json!(convert::resource_group_label(&text(given))),
        "containerLogMaxSizeMB" => json!(convert::mebibytes(&text(given), kind)?),
        "podMaxPids" => json!(given.as_i64().map(convert::pids)),
        "cpuCfsQuotaPeriod" => json!(convert::period(&text(given), kind)?),
        "taint" => json!(convert::taint(&input::strict(given, kind, "")?)),
        "skuMemory" => {
            let capacity = convert::quantity(&text(&given["capacity"]), kind)?;
            json!(convert::memory_before_overhead(capacity, given["overhead"].as_f64().context("overhead")?)?)
        }
        _ => bail!("no conversion is known as {kind}"),
    })
}

pub fn check_gpus(sizes: &Value) -> Result<()> {
    for size in sizes.as_array().context("a list")? {
        // Karpenter asks for CUDA on some sizes whose driver, by its own table, is GRID.
        let expected = if text(&size["driverImage"]).starts_with("grid") { &json!(2) } else { &size["driverType"] };
        let sent = json!(GpuDriver::of_size(&text(&size["sku"])).map(|driver| driver as u8));
        ensure!(sent == *expected, "{}: expected {expected}, got {sent}", size["sku"]);
    }
    Ok(())
}
