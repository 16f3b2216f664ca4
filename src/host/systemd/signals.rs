//! Hears from systemd when units change.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::select_all;
use tokio::time::sleep;
use zbus::MessageStream;

use super::bus::{Bus, MANAGER, MANAGER_PATH};
use crate::plan::UnitName;

const RECONNECT: Duration = Duration::from_secs(5);
/// dbus-daemon gives a connection 512 rules.
const MOST_RULES: usize = 500;

/// Calls `changed` when one of these units, or any unit's file, may have changed, and whenever a signal may have been
/// missed. The bus filters, so the many units of pods cost nothing here, unless these are too many to name.
pub async fn follow(units: Vec<UnitName>, changed: impl Fn()) -> Infallible {
    let of_manager = ["UnitFilesChanged", "Reloading"]
        .map(|member| format!("type='signal',path='{MANAGER_PATH}',interface='{MANAGER}',member='{member}'"));
    let places = match units.len() {
        ..=MOST_RULES => units.iter().map(|unit| format!("path='{}'", path(unit))).collect(),
        _ => vec![format!("path_namespace='{MANAGER_PATH}/unit'")],
    };
    let of_units = places.iter().map(|place| format!("type='signal',{place},member='PropertiesChanged'"));
    let rules: Vec<_> = of_units.chain(of_manager).collect();
    loop {
        if let Err(error) = listen(&rules, &changed).await {
            tracing::debug!("no signals from systemd: {error}");
        }
        sleep(RECONNECT).await;
    }
}

/// Returns when the connection closes.
async fn listen(rules: &[String], changed: &impl Fn()) -> zbus::Result<()> {
    let bus = Bus::default();
    bus.subscribe().await?;
    let connection = bus.connection().await?;
    let mut streams = Vec::new();
    for rule in rules {
        streams.push(MessageStream::for_match_rule(rule.as_str(), &connection, None).await?);
    }
    changed();
    let mut signals = select_all(streams);
    while signals.next().await.transpose()?.is_some() {
        changed();
    }
    Ok(())
}

/// Worked out here, since asking would fail for a unit that systemd has dropped from memory.
fn path(unit: &UnitName) -> String {
    let mut path = format!("{MANAGER_PATH}/unit/");
    for (position, byte) in unit.as_str().bytes().enumerate() {
        if byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && position > 0) {
            path.push(byte.into());
        } else {
            // Writing to a string cannot fail.
            let _ = write!(path, "_{byte:02x}");
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_escaped_as_systemd_does() {
        assert_eq!(path(&"9p-a_1.mount".into()), "/org/freedesktop/systemd1/unit/_39p_2da_5f1_2emount");
    }
}
