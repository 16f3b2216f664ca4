//! Units that the settings define, amend or turn off.

use super::{Context, unit_id};
use crate::node::unit::UNITS;
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Activity, Builder, Enablement, File, Format, Unit, UnitName};
use crate::settings::system::{self, State};

pub fn plan(cx: &Context, plan: &mut Builder) {
    for given in &cx.document.unit {
        let name: &UnitName = &given.name;
        let definition = given.content.iter().map(|text| (format!("{UNITS}/{name}"), text));
        let drop_ins = given
            .drop_ins
            .iter()
            .map(|(drop_in, text)| (format!("{UNITS}/{name}.d/{}.conf", drop_in.trim_end_matches(".conf")), text));
        for (path, text) in definition.chain(drop_ins) {
            // Users put tokens into commands and variables.
            let file = plan.replace(File::new(path, Format::Unit, text.as_str()).secret());
            file.restarts.extend((!given.is_template()).then(|| name.clone()));
        }
        let is_decided = given.is_template() || (given.state.is_none() && plan.contains(&unit_id(name)));
        if !is_decided {
            set_state(cx, plan, given);
        }
    }
}

fn set_state(cx: &Context, plan: &mut Builder, given: &system::Unit) {
    let starts_kubelet = ["Wants", "Requires", "BindsTo", "Upholds"].iter().any(|key| says(given, key, KUBELET));
    let state = given.state.unwrap_or_else(|| usual_state(cx, given));
    let (activity, enablement) = match state {
        State::Running | State::Once if cx.warming && starts_kubelet => (Activity::Stopped, Enablement::Disabled),
        State::Running => (Activity::Running, Enablement::Enabled),
        State::Once => (Activity::Once, Enablement::Enabled),
        State::Stopped => (Activity::Stopped, Enablement::Disabled),
        State::Masked => (Activity::Stopped, Enablement::Masked),
        State::Unmanaged => (Activity::Unmanaged, Enablement::Unmanaged),
    };
    // `After=` holds only among queued jobs, and these two are queued last.
    let follows = [CONTAINERD, KUBELET].into_iter().filter(|other| says(given, "After", other));
    let needs: Vec<_> = follows.map(unit_id).filter(|id| plan.contains(id)).collect();
    // It may run for ever, or wait for the node, so nothing waits for it.
    plan.replace(Unit::new(UnitName::clone(&given.name), activity, enablement).in_background()).needs.extend(needs);
}

fn usual_state(cx: &Context, given: &system::Unit) -> State {
    let stem = given.name.as_str().strip_suffix(".service");
    let is_trigger = |other: &system::Unit| matches!(other.name.as_str().rsplit_once('.'), Some((name, "timer" | "path" | "socket")) if Some(name) == stem);
    let only_amends = given.content.is_none() && !given.drop_ins.is_empty();
    if only_amends || cx.document.unit.iter().any(is_trigger) {
        State::Unmanaged
    } else if says(given, "Type", "oneshot") {
        State::Once
    } else {
        State::Running
    }
}

/// Whether the unit's text has this word in the value of this key.
fn says(given: &system::Unit, key: &str, word: &str) -> bool {
    let lines = given.content.iter().chain(given.drop_ins.values()).flat_map(|text| text.lines());
    let mut entries = lines.filter_map(|line| line.split_once('='));
    entries.any(|(name, value)| name.trim() == key && value.split_whitespace().any(|it| it == word))
}
