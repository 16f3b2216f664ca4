//! Calls to systemd over the system bus, which is connected to again if it restarts.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use zbus::wire::{OwnedVariant, Type};
use zbus::{Connection, Error};

use crate::problem::{Code, Problem};

pub const SERVICE: &str = "org.freedesktop.systemd1";
pub const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// A reload on a busy machine is the slowest call.
const CALL_LIMIT: Duration = Duration::from_secs(180);
/// Long enough for the bus to restart, or systemd to execute itself again, as their packages' upgrades make them.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Bus(Mutex<Option<Connection>>);

impl Bus {
    pub async fn connection(&self) -> zbus::Result<Connection> {
        let mut slot = self.0.lock().await;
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
            Err(error) if error_name(&error) == Some("AlreadySubscribed") => Ok(()),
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
        let deadline = Instant::now() + OUTAGE_LIMIT;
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

/// The last part of the name of an error that the other side sent.
pub fn error_name(error: &Error) -> Option<&str> {
    match error {
        Error::MethodError(name, ..) => name.as_str().rsplit('.').next(),
        _ => None,
    }
}

fn is_outage(error: &Error) -> bool {
    error_name(error).is_none_or(|name| ["NoReply", "Disconnected", "ServiceUnknown", "NameHasNoOwner"].contains(&name))
}

/// Tells a refusal by systemd from a failure to reach it.
pub fn problem(error: &Error, action: impl std::fmt::Display) -> Problem {
    match error {
        Error::MethodError(_, Some(message), _) if !is_outage(error) => Problem::new(Code::UnitFailed, message),
        _ => Problem::new(Code::SystemdUnreachable, format!("the system bus: {error}")),
    }
    .at(action)
}
