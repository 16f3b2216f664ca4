//! How many pods the node takes, and what it keeps back for kubelet and containerd.

use serde_json::{Value, json};

use super::{Context, required};
use crate::facts::AddressLimits;
use crate::plan::Builder;
use crate::problem::{Code, Problem, Result};
use crate::source::eks::config::EXPRESSION;
use crate::source::eks::{expression, limits};

/// kubelet's own default.
const FALLBACK: u32 = 110;

pub fn max_pods(cx: &Context, plan: &mut Builder) -> Result<u32> {
    let name = required(cx.instance.machine_type.as_ref(), "the instance type")?;
    let Some(limits) = limits::built_in(name).or(cx.facts.eks.limits) else {
        let cause = format!("ec2:DescribeInstanceTypes did not give the limits of {name}, so maxPods is {FALLBACK}");
        plan.warn(Problem::new(Code::CloudApiFailed, cause));
        return Ok(FALLBACK);
    };
    let (text, standard) = (&cx.spec.kubelet.max_pods_expression, expression::standard(limits));
    if text.is_empty() {
        return Ok(standard);
    }
    Ok(expression::evaluate(text, limits).unwrap_or_else(|cause| {
        plan.warn(cx.config.problem(EXPRESSION, format!("{cause}; maxPods stays {standard}")));
        standard
    }))
}

pub fn kube_reserved(cx: &Context, plan: &mut Builder, max_pods: u32) -> Value {
    warn_of_starvation(cx, plan, max_pods);
    json!({
        "cpu": format!("{}m", millicores(cx.hardware.cpus)),
        "memory": format!("{}Mi", mebibytes(max_pods.into())),
        "ephemeral-storage": "1Gi",
    })
}

/// What this `maxPodsExpression` reserves on the smallest instance type.
pub fn least_reserved_memory(expression: &str) -> Option<String> {
    let pods = expression::evaluate(expression, AddressLimits { interfaces: 2, addresses_per_interface: 2 }).ok()?;
    Some(format!("{}Mi", mebibytes(pods.into())))
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn millicores(cpus: u32) -> u64 {
    let beyond = |first: u32| u64::from(cpus.saturating_sub(first));
    60 * beyond(0).min(1) + 10 * beyond(1).min(1) + 5 * beyond(2).min(2) + 5 * beyond(4) / 2
}

fn mebibytes(pods: u64) -> u64 {
    255 + 11 * pods
}

/// A `maxPods` of the user's lowers the number of pods but not the reservation, here as in nodeadm.
fn warn_of_starvation(cx: &Context, plan: &mut Builder, computed: u32) {
    let given = &cx.spec.kubelet.config;
    let (reserved, memory) = (mebibytes(computed.into()), cx.hardware.memory_mib);
    if reserved * 2 <= memory || given.get("kubeReserved").is_some_and(|reserved| reserved.get("memory").is_some()) {
        return;
    }
    let advice = match given.get("maxPods").and_then(Value::as_u64).filter(|pods| *pods < computed.into()) {
        Some(pods) => {
            format!("maxPods is {pods}, and maxPodsExpression: \"{pods}\" would reserve {} MiB", mebibytes(pods))
        }
        None => "lower the count with maxPodsExpression, or set kubeReserved.memory".to_owned(),
    };
    let cause = format!("{reserved} of this machine's {memory} MiB are reserved, for {computed} pods: {advice}");
    plan.warn(cx.config.problem(EXPRESSION, cause));
}
