//! Writes the story to the Node when it changes. A failure is tried again, and is never the node's problem.

use std::time::Duration;

use futures_util::future::OptionFuture;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};

use super::Part;
use super::story::{Note, Story};
use super::watch::Seen;
use crate::daemon::handle::Handle;
use crate::daemon::schedule::{self, Urgency};
use crate::fleet::objects::{Millis, REPORT_ANNOTATION, Report, Step};
use crate::problem::Result;
use crate::report::status::State;
use crate::state::history;

const CONDITION: &str = "NodeupdReady";
/// After a burst, one change is sent in each such time.
const PACE: Duration = Duration::from_secs(30);
const BURST: u32 = 10;

#[derive(Default)]
struct Publisher {
    /// What the Node has, if that is known.
    sent: Option<Story>,
    /// The notes that have had their Events.
    told: Vec<Note>,
    /// The last step that was sent, and of which assignment.
    answered: Option<(Millis, Step)>,
    /// When the whole burst is allowed again.
    rested_at: Option<Instant>,
    /// Since when sending fails, and when to try again.
    setback: Option<(Instant, Instant)>,
}

pub async fn run(handle: &Handle, mut seen: Receiver<Option<Seen>>, mut parts: Receiver<Part>) {
    let (mut statuses, mut publisher) = (handle.board.subscribe(), Publisher::default());
    let mut is_registered = false;
    loop {
        let (live, part) = (statuses.borrow_and_update().clone(), parts.borrow_and_update().clone());
        is_registered |= live.node.as_ref().is_some_and(|node| node.registered_at.is_some()) || seen.borrow().is_some();
        let (status, report) = match &part {
            Part::In(report, status) => (Some(&**status), Some(&**report)),
            // The condition tells how passes end, or it would go to and fro with each.
            Part::Out if live.state != State::Working => (Some(&live), None),
            Part::Out | Part::NotKnownYet => (None, None),
        };
        let mut wake_at = None;
        if status.is_some() && is_registered {
            let story = Story::of(status.filter(|_| handle.settings.borrow().report.node), report);
            wake_at = publisher.offer(handle, story, report).await;
        }
        tokio::select! {
            _ = statuses.changed() => {}
            _ = parts.changed() => {}
            _ = seen.changed() => {
                // Someone else has changed the report, or the Node is a new one.
                let report = seen.borrow().as_ref().map(|seen| seen.report.clone());
                publisher.sent.take_if(|sent| report.is_some_and(|report| report != sent.report));
            }
            Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
        }
    }
}

impl Publisher {
    /// Gives the time at which to offer it again, if it could not be sent now.
    async fn offer(&mut self, handle: &Handle, story: Story, report: Option<&Report>) -> Option<Instant> {
        if self.sent.as_ref().map_or(story == Story::default() && self.rested_at.is_none(), |sent| *sent == story) {
            return None;
        }
        let now = Instant::now();
        let answer = report.and_then(|report| report.answer.as_ref()).map(|answer| (answer.assigned, answer.step));
        // A rollout waits for each step, and sets their pace itself.
        let paced = self.rested_at.filter(|_| answer == self.answered).and_then(|at| at.checked_sub(PACE * BURST));
        if let Some(at) = paced.max(self.setback.map(|(_, at)| at)).filter(|at| *at > now) {
            return Some(at);
        }
        match self.send(handle, &story).await {
            Ok(()) => {
                if answer == self.answered || self.rested_at.is_none() {
                    self.rested_at = Some(self.rested_at.map_or(now, |at| at.max(now)) + PACE);
                }
                (self.sent, self.answered, self.setback) = (Some(story), answer, None);
                None
            }
            Err(problem) => {
                if self.setback.is_none() {
                    tracing::info!("the Node will get its report later: {problem}");
                }
                let since = self.setback.map_or(now, |(since, _)| since);
                let at = Instant::now() + schedule::retry(Urgency::Medium, since.elapsed());
                (self.sent, self.setback) = (None, Some((since, at)));
                Some(at)
            }
        }
    }

    async fn send(&mut self, handle: &Handle, story: &Story) -> Result<()> {
        let kubelet = super::kubelet(handle)?;
        let (client, name) = (kubelet.connect().await?, &kubelet.node_name);
        let nodes = Api::<Node>::all(client.clone());
        let before = match self.sent.take() {
            Some(sent) => sent,
            None => on(&super::ask("read the Node", nodes.get(name)).await?),
        };
        if (&before.condition, &before.report) != (&story.condition, &story.report) {
            let patch = Patch::Strategic(patch(&before, story));
            super::ask("report on the Node", nodes.patch_status(name, &PatchParams::default(), &patch)).await?;
            for note in story.notes.iter().filter(|note| !self.told.contains(note)) {
                // Events are only informative, and not worth a second try.
                tell(&client, name, note).await.ok();
            }
        }
        self.told.clone_from(&story.notes);
        Ok(())
    }
}

fn on(node: &Node) -> Story {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let condition = conditions.find(|condition| condition.type_ == CONDITION).map(|condition| Note {
        is_good: condition.status == "True",
        reason: condition.reason.clone().unwrap_or_default(),
        message: condition.message.clone().unwrap_or_default(),
    });
    Story { condition, report: node.annotations().get(REPORT_ANNOTATION).cloned(), notes: Vec::new() }
}

fn patch(before: &Story, story: &Story) -> Value {
    let condition = story.condition.as_ref().map(|Note { is_good, reason, message }| {
        let (status, now) = (if *is_good { "True" } else { "False" }, history::now());
        let is_transition = before.condition.as_ref().is_none_or(|before| before.is_good != *is_good);
        let mut fields = vec![("type", CONDITION), ("status", status), ("reason", reason), ("message", message)];
        fields.push(("lastHeartbeatTime", &now));
        fields.extend(is_transition.then_some(("lastTransitionTime", now.as_str())));
        fields.into_iter().collect::<Value>()
    });
    json!({
        "metadata": {"annotations": {REPORT_ANNOTATION: story.report}},
        "status": {"conditions": [condition.unwrap_or_else(|| json!({"type": CONDITION, "$patch": "delete"}))]},
    })
}

async fn tell(client: &Client, node: &str, note: &Note) -> Result<()> {
    let now = history::now();
    let event = json!({
        "metadata": {"name": format!("nodeupd.{:016x}", fastrand::u64(..))},
        // As kubelet's own Events have it, which is what `kubectl describe` looks for.
        "involvedObject": {"kind": "Node", "name": node, "uid": node},
        "source": {"component": "nodeupd", "host": node},
        "type": if note.is_good { "Normal" } else { "Warning" },
        "reason": note.reason,
        "message": note.message,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let events = kube::core::Request::new("/api/v1/namespaces/default/events");
    let request = events.create(&PostParams::default(), event.to_string().into_bytes());
    let create = async { client.request_text(request.map_err(kube::Error::BuildRequest)?).await };
    super::ask("record an Event", create).await.map(drop)
}
