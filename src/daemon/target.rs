//! Which revision a pass brings the machine to: the config that was fetched, the one that runs, or an older one.

use std::path::Path;
use std::time::Duration;

use time::OffsetDateTime;

use super::cause::{Order, Request};
use super::node::Node;
use super::pass::{Halt, Pass};
use super::{revisions, upgrade};
use crate::digest::Digest;
use crate::plan::{Concern, Outline};
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::source::kops::boot::{Boot, Origin};
use crate::source::{Config, Planned};
use crate::state::history::{Attempt, PutOff};
use crate::state::phases::Phase;
use crate::state::{self, paths};

/// A config that keeps failing for no fault that shows, or keeps taking the machine down, is given up after this many.
const MAX_ATTEMPTS: u32 = 8;

pub struct Target {
    pub config: Config,
    pub planned: Planned,
    /// Stands for the facts that it was planned with.
    pub facts: Digest,
    pub step: Step,
}

impl Target {
    /// For this machine as it is now.
    pub fn new(node: &mut Node, config: Config, step: Step) -> Result<Self> {
        let here = config.on_this_machine()?;
        // Not the accounts and files among the facts, since an apply changes those itself.
        let facts = (config.facts(), &config.own.facts, &here.facts().env, &here.facts().os_release);
        let facts = Digest::of(serde_json::to_vec(&facts).unwrap_or_default());
        Ok(Self { planned: node.plan(here)?, config, facts, step })
    }
}

pub enum Step {
    /// Nothing has run here yet, so there is nothing to undo.
    First,
    Stay,
    Move(Box<Move>),
}

pub struct Move {
    pub from: Target,
    /// Whether going back would be safe.
    pub is_reversible: bool,
    /// Of an operator's rollback: the revision's number, and the config that the source asks for.
    pub restores: Option<(u32, Digest)>,
}

/// `None` if the node only reports, and has no revision to stay on. What stands in the way is among the findings.
pub fn choose(pass: &mut Pass<'_>, fetched: Config) -> Result<Option<Target>, Halt> {
    let (mut request, hash) = (pass.cause.request().cloned().unwrap_or_default(), fetched.hash());
    if pass.node.restored.is_some() {
        // The pass that this one replaces had gone back already.
        request.order = Order::Look;
    }
    revisions::follow_input(pass, hash)?;
    let is_rollback = matches!(request.order, Order::Rollback(_));
    let is_known_to_run = !is_rollback && pass.node.phases.applied_hash == Some(hash);
    let applied = if is_known_to_run { Some(fetched.clone()) } else { applied(pass)? };
    let Some(applied) = applied else {
        let refusal = match request.order {
            Order::Rollback(_) => Some(Problem::new(Code::RollbackImpossible, "no revision has been applied yet")),
            Order::Look => standstill(pass),
            Order::Apply => None,
        };
        return match refusal {
            Some(problem) => Ok(decline(pass, problem, None)),
            None => first(pass, fetched),
        };
    };
    let is_same = !is_rollback && applied.hash() == hash;
    let applied = if is_same { fetched.clone() } else { applied.with_identity_of(&fetched) };
    let mut running = match Target::new(pass.node, applied, Step::Stay) {
        // With nothing to compare with or to go back to, only an operator can tell that it is safe.
        Err(_) if request.allow_disruption && !is_rollback => return first(pass, fetched),
        running => pass.or_halt(running)?,
    };
    let outline = match upgrade::hold_back(pass, &mut running) {
        Some(earlier) => earlier,
        None if is_same => return Ok(Some(running)),
        None => Outline::of(&running.planned.plan),
    };
    let (config, restores) = match request.order {
        Order::Rollback(number) => match revisions::find(pass, number, running.config.hash()) {
            Ok((number, older)) => (older.with_identity_of(&fetched), Some((number, hash))),
            Err(problem) => return Ok(decline(pass, problem, Some(running))),
        },
        _ => (fetched, None),
    };
    let new = match Target::new(pass.node, config, Step::First) {
        Ok(new) => new,
        Err(problem) => return Ok(decline(pass, problem, Some(running))),
    };
    let concerns = upgrade::concerns(&outline, &new.planned.plan, is_same);
    if let Some(problem) = obstacle(pass, &request, &running.config, &new.config, &concerns) {
        let problem = if is_same { problem.at("this nodeupd renders the config differently") } else { problem };
        return Ok(decline(pass, problem, Some(running)));
    }
    // Packages and commands stay as they are while the rest goes back. A newer etcd or a new CA allows not even that.
    let is_reversible = !concerns.iter().any(|concern| concern.one_way);
    let earlier = pass.node.history.attempt.filter(|_| request.order == Order::Look).map_or(0, |attempt| attempt.count);
    let allowed = concerns.iter().any(|concern| concern.disruptive);
    let (hash, count) = (new.config.hash(), earlier.saturating_add(1));
    if !revisions::note_attempt(pass, &new.config, Attempt { hash, count, allowed, one_way: !is_reversible }) {
        return Ok(Some(running));
    }
    Ok(Some(Target { step: Step::Move(Box::new(Move { from: running, is_reversible, restores })), ..new }))
}

fn first(pass: &mut Pass<'_>, config: Config) -> Result<Option<Target>, Halt> {
    let target = Target::new(pass.node, config, Step::First);
    pass.or_halt(target).map(Some)
}

fn decline(pass: &mut Pass<'_>, problem: Problem, instead: Option<Target>) -> Option<Target> {
    pass.findings.push(Finding::error(problem).in_phase(Phase::Apply));
    instead
}

/// Two files hold it, so that damage to one does not let a disruptive change through.
fn applied(pass: &mut Pass<'_>) -> Result<Option<Config>, Halt> {
    let applied = state::load_or_set_aside::<Config>(Path::new(paths::APPLIED), &mut pass.node.lasting);
    let current = || revisions::load(pass.node.history.current()?.config_hash).ok();
    let applied = applied.map(|applied| applied.or_else(current));
    pass.or_halt(applied)
}

/// Why the daemon makes no change by itself, if it makes none.
pub fn standstill(pass: &Pass<'_>) -> Option<Problem> {
    let why = match (pass.paused, pass.node.settings.daemon.report_only) {
        (true, _) => "nodeupd is paused",
        (_, true) => "daemon.report_only is set",
        _ => return None,
    };
    Some(Problem::new(Code::ChangePending, format!("a new config is not applied, since {why}")))
}

fn obstacle(
    pass: &mut Pass<'_>,
    request: &Request,
    running: &Config,
    new: &Config,
    concerns: &[Concern],
) -> Option<Problem> {
    let hash = new.hash();
    let attempt = pass.node.history.attempt.filter(|attempt| attempt.hash == hash);
    if attempt.is_some_and(|attempt| attempt.one_way) {
        return None;
    }
    if request.order == Order::Look {
        if attempt.is_some_and(|attempt| attempt.count >= MAX_ATTEMPTS) {
            let last = pass.node.history.entries.last().filter(|last| last.config_hash == hash);
            let cause = last.and_then(|last| last.problem.as_ref()).map(|it| format!("{} [{}]", it.message, it.code));
            let cause = cause.unwrap_or_else(|| "nodeupd or the machine stopped each time".to_owned());
            revisions::reject(
                pass,
                hash,
                &format!("the new config was given up after {MAX_ATTEMPTS} attempts: {cause}"),
            );
        }
        let rejected = pass.node.history.rejected.as_ref().filter(|rejected| rejected.hashes.contains(&hash));
        let rejected = rejected.map(|rejected| Problem::new(Code::RolledBack, &rejected.reason));
        if let Some(problem) = rejected.or_else(|| standstill(pass)) {
            revisions::edit(pass, |history| history.attempt = None);
            return Some(problem);
        }
    }
    if attempt.is_some_and(|attempt| attempt.allowed) {
        return None;
    }
    // A warm instance runs no pods.
    let is_allowed = request.allow_disruption || pass.node.settings.daemon.allow_disruption || pass.node.is_warm();
    if let Some(problem) = held(concerns).filter(|_| !is_allowed) {
        return Some(problem);
    }
    if comes_from_a_store(running, new) { put_off(pass, hash) } else { None }
}

fn held(concerns: &[Concern]) -> Option<Problem> {
    let disruptive = concerns.iter().filter(|concern| concern.disruptive);
    let reasons: Vec<_> = disruptive.map(|concern| format!("{}: {}", concern.id, concern.reason)).collect();
    let message = format!("the change is held, since it would disturb pods or the cluster:\n{}", reasons.join("\n"));
    (!reasons.is_empty()).then(|| Problem::new(Code::ChangeHeld, message))
}

/// Such a change reaches every node of the cluster at once.
fn comes_from_a_store(running: &Config, new: &Config) -> bool {
    let (Some(running), Some(new)) = (running.base.kops(), new.base.kops()) else { return false };
    let origin = Boot::parse(new.boot.clone()).and_then(|boot| boot.origin());
    let is_local = matches!(origin, Ok(Origin::Store(location)) if location.local_path().is_some());
    !is_local && running.boot == new.boot && running.config_hash() != new.config_hash()
}

fn put_off(pass: &mut Pass<'_>, hash: Digest) -> Option<Problem> {
    let (now, spread) = (OffsetDateTime::now_utc().unix_timestamp(), pass.node.settings.daemon.spread_seconds);
    // Recorded even then, so that a retry of what an operator began does not wait either.
    let spread = if pass.cause.request().is_some() { 0 } else { i64::from(spread) };
    // A time beyond the spread means that the clock or the setting has changed.
    let drawn = pass.node.history.put_off.filter(|drawn| drawn.hash == hash && drawn.until <= now + spread);
    let until = drawn.map_or_else(|| now + fastrand::i64(0..=spread), |drawn| drawn.until);
    revisions::edit(pass, |history| history.put_off = Some(PutOff { hash, until }));
    if until <= now {
        return None;
    }
    pass.change_due_in = Some(Duration::from_secs(until.abs_diff(now)));
    let at = OffsetDateTime::from_unix_timestamp(until).unwrap_or(OffsetDateTime::UNIX_EPOCH);
    let (hour, minute, second) = at.to_hms();
    let message =
        format!("the store has a new config, and this node's turn is at {hour:02}:{minute:02}:{second:02} UTC");
    Some(Problem::new(Code::ChangePending, message))
}
