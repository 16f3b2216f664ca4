//! Does all that can fail without touching the machine, side by side: downloads, keys and certificates.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all, join3};

use super::Remote;
use super::head_start::{self, HeadStart};
use super::pass::Pass;
use super::resources::{assets, certificates, packages};
use super::survey::Survey;
use crate::plan::{Id, Kind, Resource};

/// Every failure is recorded in the pass.
pub async fn prepare(pass: &Arc<Pass>, survey: &Survey, head_start: Option<&HeadStart>, remote: &dyn Remote) {
    if head_start.is_some() {
        head_start::read_ahead(pass, survey);
    }
    let waiting = &waiting(&pass.resources, survey);
    let ready = |kind: Kind| {
        let is_ready = move |id: &Id| id.kind == kind && survey.findings.contains_key(id) && !waiting.contains(id);
        pass.resources.iter().filter(move |resource| is_ready(&resource.id))
    };
    let urgent = survey.findings.iter().filter(|(id, _)| head_start.is_none_or(|it| !it.leaves_out(id)));
    let wanted: BTreeSet<_> = urgent.filter_map(|(_, finding)| finding.asset.as_ref()).collect();
    let downloads = wanted.into_iter().filter(|id| !waiting.contains(id));
    let downloads = downloads.map(|id| async move { pass.check(Some(id), assets::obtain(pass, id).await.map(drop)) });
    let apt_keys = ready(Kind::AptSource)
        .map(|source| async move { pass.check(Some(&source.id), packages::key(pass, source).await.map(drop)) });
    let certificates = async {
        for (id, result) in certificates::issue(pass, ready(Kind::Certificate).collect(), remote).await {
            pass.check(Some(&id), result);
        }
    };
    let systemd = OptionFuture::from(head_start.map(|head_start| head_start.ask_systemd(pass)));
    let downloads = join3(join_all(downloads), join_all(apt_keys), systemd);
    if ready(Kind::Certificate).any(|certificate| certificates::is_stored(pass, &certificate.id)) {
        // The node runs on the old one, which must stay unless the change can go ahead.
        downloads.await;
        if !pass.has_failed() {
            certificates.await;
        }
    } else {
        tokio::join!(downloads, certificates);
    }
}

/// The resources that need a change to the machine first, as a certificate may need a name in `/etc/hosts`.
fn waiting<'a>(resources: &'a [Arc<Resource>], survey: &Survey) -> BTreeSet<&'a Id> {
    let mut waiting = BTreeSet::new();
    for resource in resources {
        if resource.needs.iter().any(|need| survey.findings.contains_key(need) || waiting.contains(need)) {
            waiting.insert(&resource.id);
        }
    }
    waiting
}
