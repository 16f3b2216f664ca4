//! What is costly to set up or to find out, and is kept from one pass to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crate::guarded::Guarded;
use crate::host::files::Stamp;
use crate::host::systemd::Systemd;
use crate::pki::{self, Credential, Fitness};
use crate::plan::Certificate;

const FIT_FOR: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Memory {
    pub systemd: Arc<Systemd>,
    /// dpkg's database as it was when it had all these packages.
    pub installed: Mutex<Option<(Stamp, Vec<String>)>>,
    /// By name: since when each is known to stay fit for [`FIT_FOR`].
    fit: Mutex<BTreeMap<String, (Certificate, Credential, SystemTime)>>,
}

impl Memory {
    /// Checking an RSA key and a signature takes longer than all else that a look does.
    pub fn fitness(&self, wanted: &Certificate, credential: &Credential) -> Fitness {
        let now = SystemTime::now();
        let is_known = self.fit.held().get(&wanted.name).is_some_and(|(certificate, known, since)| {
            (certificate, known) == (wanted, credential) && (*since..*since + FIT_FOR).contains(&now)
        });
        if is_known {
            return Fitness::Fit;
        }
        let fitness = pki::fitness(wanted, credential, now);
        if fitness == Fitness::Fit && pki::fitness(wanted, credential, now + FIT_FOR) == Fitness::Fit {
            self.fit.held().insert(wanted.name.clone(), (wanted.clone(), credential.clone(), now));
        }
        fitness
    }
}
