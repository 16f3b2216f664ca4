//! Calls to systemd over the system bus, which is connected to again if it restarts.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use zbus::wire::{OwnedVariant, Type};
use zbus::{Connection, DBusError, Error};

use crate::problem::{Code, Problem};

pub const SERVICE: &str = "org.freedesktop.systemd1";
pub const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// A reload on a busy machine is the slowest call.
const CALL_LIMIT: Duration = Duration::from_secs(180);
/// Long enough for the bus to restart, or systemd to execute itself again, as their packages' upgrades make them.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10);
/// dbus-daemon refuses a connection's calls while 128 are unanswered, and counts those that were given up too.
const CALLS_AT_ONCE: usize = 32;

pub struct Bus {
    connection: Mutex<Option<Connection>>,
    calls: Semaphore,
}

impl Default for Bus {
    fn default() -> Self {
        Self { connection: Mutex::default(), calls: Semaphore::new(CALLS_AT_ONCE) }
    }
}

impl Bus {
    pub async fn connection(&self) -> zbus::Result<Connection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| !connection.is_closed()) {
            return Ok(connection.clone());
        }
        let connection = timeout(OUTAGE_LIMIT, Connection::system()).await.map_err(|_| silent())??;
        Ok(slot.insert(connection).clone())
    }

    pub async fn manager<R>(&self, method: &str, body: &(impl Serialize + Type + Sync)) -> zbus::Result<R>
    where
        R: DeserializeOwned + Type,
    {
        self.call(MANAGER_PATH, MANAGER, method, body).await
    }

    /// systemd sends signals only while some client has asked for them.
    pub async fn subscribe(&self) -> zbus::Result<()> {
        match self.manager("Subscribe", &()).await {
            Err(error) if is_one_of(&error, &["AlreadySubscribed"]) => Ok(()),
            result => result,
        }
    }

    /// `kind` is the last part of an interface's name, such as `Unit` or `Service`.
    pub async fn property<T>(&self, path: &str, kind: &str, name: &str) -> zbus::Result<T>
    where
        T: TryFrom<OwnedVariant>,
    {
        let body = (format!("{SERVICE}.{kind}"), name);
        let value: OwnedVariant = self.call(path, "org.freedesktop.DBus.Properties", "Get", &body).await?;
        T::try_from(value).map_err(|_| Error::IncorrectType)
    }

    async fn call<R, B>(&self, path: &str, interface: &str, method: &str, body: &B) -> zbus::Result<R>
    where
        R: DeserializeOwned + Type,
        B: Serialize + Type + Sync,
    {
        // Before the wait for a turn, or in an outage each call in the queue would add its own wait.
        let deadline = Instant::now() + OUTAGE_LIMIT;
        let _turn = self.calls.acquire().await;
        loop {
            let attempt = async {
                self.connection().await?.call_method(Some(SERVICE), path, Some(interface), method, body).await
            };
            match timeout(CALL_LIMIT, attempt).await.map_err(|_| silent())? {
                Err(error) if is_outage(&error) && Instant::now() < deadline && systemd_is_init() => {
                    sleep(Duration::from_millis(100)).await;
                }
                reply => return reply?.body().deserialize(),
            }
        }
    }
}

fn silent() -> Error {
    Error::Failure("no answer".to_owned())
}

fn systemd_is_init() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// The name and the message of an error that the other side sent. zbus gives the standard ones a type of their own.
fn refusal(error: &Error) -> Option<(String, Option<&str>)> {
    match error {
        Error::MethodError(name, message, _) => Some((name.to_string(), message.as_deref())),
        Error::FDO(standard) => Some((standard.name().to_string(), standard.description())),
        _ => None,
    }
}

/// By the last part of its name.
pub fn is_one_of(error: &Error, names: &[&str]) -> bool {
    refusal(error).is_some_and(|(name, _)| name.rsplit('.').next().is_some_and(|last| names.contains(&last)))
}

fn is_outage(error: &Error) -> bool {
    let unreached = ["NoReply", "Disconnected", "ServiceUnknown", "NameHasNoOwner", "TimedOut", "ChildExited"];
    refusal(error).is_none() || is_one_of(error, &unreached)
}

/// Tells a refusal by systemd from a failure to reach it.
pub fn problem(error: &Error, action: impl std::fmt::Display) -> Problem {
    match refusal(error) {
        Some((_, Some(message))) if !is_outage(error) => Problem::new(Code::UnitFailed, message),
        _ => Problem::new(Code::SystemdUnreachable, format!("the system bus: {error}")),
    }
    .at(action)
}
