//! Chooses what a waterfall shows, and finds the critical path.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Boot, Span};

const KUBELET: &str = "unit:kubelet.service";
/// Of a stage's resources that are off the critical path, the longest are shown.
const MOST_OTHERS: usize = 8;
/// A share of the whole, under which something off the critical path is not worth a row.
const NEGLIGIBLE: f64 = 0.005;

/// Times are in seconds since nodeupd started.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    version: u32,
    /// How long the kernel had been running by then.
    pub uptime: f64,
    pub seconds: f64,
    pub kubelet_started: Option<f64>,
    pub registered: Option<f64>,
    pub ready: Option<f64>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub depth: usize,
    pub start: f64,
    pub end: f64,
    pub critical: bool,
    pub failed: bool,
    pub running: bool,
    pub after: Option<String>,
    pub note: Option<String>,
}

impl Row {
    /// What is said beside the bar.
    pub fn remark(&self) -> String {
        let state =
            [(self.failed, "failed"), (self.running, "not ended")].map(|(is, word)| is.then(|| word.to_owned()));
        let parts = state.into_iter().chain([self.after.as_ref().map(|it| format!("after {it}")), self.note.clone()]);
        parts.flatten().collect::<Vec<_>>().join("; ")
    }
}

impl Chart {
    /// What has not ended is drawn up to now if its process lives, and otherwise as far as it was seen to get.
    pub fn new(boot: &Boot, is_live: bool, every_resource: bool) -> Self {
        let last_sign = boot.spans.last().map_or(0.0, Span::last_sign);
        let now = if is_live && boot.spans.last().is_some_and(Span::is_open) { boot.now() } else { last_sign };
        let resources = boot.spans.iter().flat_map(|phase| &phase.parts).flat_map(|stage| &stage.parts);
        // Only a job has laps. The health check has the same name.
        let mut starts = resources.filter(|it| it.name == KUBELET && !it.failed && !it.parts.is_empty());
        let kubelet = starts.rfind(|it| it.end.is_some() && boot.registered.is_none_or(|at| it.start <= at));
        let kubelet_started = kubelet.and_then(|it| it.end).or(boot.kubelet_started);
        let registered = boot.registered.map(|at| at.max(kubelet_started.unwrap_or_default()));
        let ready = boot.ready.map(|at| at.max(registered.unwrap_or_default()));
        let seconds = [registered, ready].into_iter().flatten().fold(now, f64::max);

        let goal = kubelet.filter(|_| registered.is_some());
        // After a reboot it is systemd that starts kubelet, and nothing that nodeupd does later holds up the Node.
        let cut = goal.map(|it| it.start).or(registered.and(kubelet_started)).unwrap_or(f64::MAX);
        let mut rows = Rows { rows: Vec::new(), now, goal, cut, least: seconds * NEGLIGIBLE, every_resource };
        rows.in_turn(&boot.spans, 0, 0.0);
        let mut rows = rows.rows;
        let steps = [("Node registered", kubelet_started, registered), ("Node Ready", registered, ready)];
        for ((name, start, end), after) in steps.into_iter().zip([KUBELET, "Node registered"]) {
            let Some(end) = end else { continue };
            let (critical, after) = (start.is_some(), start.map(|_| after.to_owned()));
            rows.push(Row {
                name: name.to_owned(),
                start: start.unwrap_or(end),
                end,
                critical,
                after,
                ..Row::default()
            });
        }
        Self { version: 1, uptime: boot.origin, seconds, kubelet_started, registered, ready, rows }
    }

    pub fn milestones(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [("kubelet started", self.kubelet_started), ("registered", self.registered), ("Ready", self.ready)];
        all.into_iter().filter_map(|(name, at)| Some((name, at?)))
    }

    pub fn summary(&self) -> String {
        if self.rows.is_empty() {
            return "nodeupd has not run in this boot.".to_owned();
        }
        let reached: String = self.milestones().map(|(name, at)| format!(", {name} at {at:.2} s")).collect();
        format!("{:.2} s in all{reached}. The kernel had run for {:.1} s before.", self.seconds, self.uptime)
    }
}

struct Rows<'a> {
    rows: Vec<Row>,
    now: f64,
    /// The start of kubelet, once that has led to a Node. Until then the path leads to whatever ended last.
    goal: Option<&'a Span>,
    /// What begins later is off the path.
    cut: f64,
    least: f64,
    every_resource: bool,
}

impl Rows<'_> {
    fn end(&self, span: &Span) -> f64 {
        span.end.unwrap_or(self.now)
    }

    fn push(&mut self, span: &Span, depth: usize, critical: bool) {
        let Span { name, start, failed, after, note, .. } = span;
        let (name, after, note, end, running) =
            (name.clone(), after.clone(), note.clone(), self.end(span), span.is_open());
        self.rows.push(Row { name, depth, start: *start, end, critical, failed: *failed, running, after, note });
    }

    /// Phases, or the stages of one.
    fn in_turn(&mut self, spans: &[Span], depth: usize, mut reached: f64) {
        for span in spans {
            let critical = span.start <= self.cut;
            if span.start - reached > self.least {
                let (name, start, end) = (format!("before {}", span.name), reached, span.start);
                self.rows.push(Row { name, depth, start, end, critical, ..Row::default() });
            }
            reached = self.end(span);
            self.push(span, depth, critical);
            match (depth, span.parts.as_slice()) {
                (0, [only]) if only.parts.is_empty() => {
                    self.rows.last_mut().into_iter().for_each(|row| row.note = Some(only.name.clone()));
                }
                (0, _) => self.in_turn(&span.parts, 1, span.start),
                _ => self.side_by_side(&span.parts, critical),
            }
        }
    }

    fn side_by_side(&mut self, resources: &[Span], is_critical: bool) {
        let path = if is_critical { self.path(resources) } else { BTreeSet::new() };
        let mut others: Vec<_> = resources.iter().enumerate().filter(|(at, _)| !path.contains(at)).collect();
        let length = |span: &Span| self.end(span) - span.start;
        others.sort_by(|(_, a), (_, b)| b.failed.cmp(&a.failed).then(length(b).total_cmp(&length(a))));
        let notable =
            others.iter().take(MOST_OTHERS).take_while(|(_, it)| it.failed || length(it) > self.least).count();
        let hidden = others.split_off(if self.every_resource { others.len() } else { notable });

        let shown: BTreeSet<_> = others.iter().map(|(at, _)| *at).chain(path.iter().copied()).collect();
        for (at, span) in resources.iter().enumerate().filter(|(at, _)| shown.contains(at)) {
            self.push(span, 2, path.contains(&at));
            let Some(last) = span.parts.last() else { continue };
            let name = "systemd's job".to_owned();
            let rest = Span { name, start: last.last_sign(), end: span.end, ..Span::default() };
            span.parts.iter().chain([&rest]).for_each(|lap| self.push(lap, 3, path.contains(&at)));
        }
        if let Some(start) = hidden.iter().map(|(_, it)| it.start).reduce(f64::min) {
            let end = hidden.iter().map(|(_, it)| self.end(it)).fold(start, f64::max);
            self.rows.push(Row { name: format!("{} more", hidden.len()), depth: 2, start, end, ..Row::default() });
        }
    }

    /// Goes back from the goal, or else from the last to end, each time to what the resource had to wait for.
    fn path(&self, resources: &[Span]) -> BTreeSet<usize> {
        let all = || resources.iter().enumerate();
        let goal = all().find(|(_, it)| self.goal.is_some_and(|goal| std::ptr::eq(goal, *it)));
        let mut next = goal.or_else(|| all().max_by(|(_, a), (_, b)| self.end(a).total_cmp(&self.end(b))));
        let mut path = BTreeSet::new();
        while let Some((at, span)) = next {
            path.insert(at);
            next = all().take(at).rfind(|(_, it)| Some(&it.name) == span.after.as_ref());
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(name: &str, start: f64, end: f64, after: Option<&str>, parts: Vec<Span>) -> Span {
        Span { name: name.into(), start, end: Some(end), after: after.map(Into::into), parts, ..Span::default() }
    }

    #[test]
    fn the_path_leads_to_the_node_and_until_there_is_one_to_what_ended_last() {
        let change = vec![
            span("file:a", 0.0, 1.0, None, vec![]),
            span("file:b", 0.0, 2.0, None, vec![]),
            span("image:slow", 1.0, 5.0, Some("file:a"), vec![]),
            span(KUBELET, 2.0, 3.0, Some("file:b"), vec![span("reload", 2.0, 2.5, None, vec![])]),
        ];
        let stages = vec![span("change", 0.0, 5.0, None, change), span("check", 5.0, 6.0, None, vec![])];
        let mut boot = Boot { spans: vec![span("apply", 0.0, 6.0, None, stages)], ..Boot::default() };
        let path = |boot: &Boot| {
            let rows = Chart::new(boot, false, false).rows.into_iter();
            rows.filter(|row| row.critical && row.depth < 3).map(|row| row.name).collect::<Vec<_>>()
        };
        assert_eq!(path(&boot), ["apply", "change", "file:a", "image:slow", "check"]);
        (boot.registered, boot.ready) = (Some(4.0), Some(9.0));
        assert_eq!(path(&boot), ["apply", "change", "file:b", KUBELET, "Node registered", "Node Ready"]);
    }
}
