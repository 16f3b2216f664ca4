//! nodeup's flags, in the syntax of Go's `flag` package.

use std::path::PathBuf;

#[derive(Debug, PartialEq)]
pub struct Flags {
    pub conf: String,
    /// Only if it was given.
    pub cache: Option<PathBuf>,
    /// `None` is for ever.
    pub retries: Option<u64>,
    pub dry_run: bool,
    pub install: bool,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Help,
    Invalid(String),
}

pub const USAGE: &str = "\
Usage of nodeup, as nodeupd provides it:
  -conf LOCATION         the boot config's path or URL (default node.yaml)
  -cache FOLDER          where assets are cached
  -retries N             how often to try again after a failure; -1 is for ever (default -1)
  -target direct|dryrun  dryrun shows what would change, and changes nothing
  -dryrun                the same as -target=dryrun
  -install-systemd-unit  install and start nodeupd.service, and return at once
klog's flags, such as -v, are accepted and have no effect.
";

const KLOG_SWITCHES: [&str; 7] = [
    "add_dir_header",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const KLOG_VALUES: [&str; 8] = [
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "v",
    "vmodule",
];
const VALUES: [&str; 4] = ["cache", "conf", "retries", "target"];

/// As in Go, parsing ends at `--` or at the first word that is not a flag, and the rest is ignored.
pub fn parse(arguments: impl IntoIterator<Item = String>) -> Result<Flags, Refusal> {
    let mut flags = Flags { conf: "node.yaml".to_owned(), cache: None, retries: None, dry_run: false, install: false };
    let (mut dry_target, mut dry_switch) = (false, false);
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let undashed = argument.strip_prefix("--").or_else(|| argument.strip_prefix('-'));
        let Some(flag) = undashed.filter(|flag| !flag.is_empty()) else { break };
        let (name, attached) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
        let value = if VALUES.contains(&name) || KLOG_VALUES.contains(&name) {
            attached.or_else(|| arguments.next()).ok_or(Refusal::Invalid(format!("flag needs an argument: -{name}")))?
        } else {
            attached.unwrap_or_else(|| "true".to_owned())
        };
        let invalid =
            |expected| Refusal::Invalid(format!("invalid value {value:?} for flag -{name}: expected {expected}"));
        let switch = || boolean(&value).ok_or_else(|| invalid("true or false"));
        match name {
            "h" | "help" => return Err(Refusal::Help),
            "conf" if value.is_empty() => return Err(invalid("a path or URL")),
            "conf" => flags.conf = value,
            "cache" => flags.cache = Some(value.into()),
            "retries" => flags.retries = integer(&value).ok_or_else(|| invalid("a number"))?.try_into().ok(),
            "target" if value == "direct" || value == "dryrun" => dry_target = value == "dryrun",
            "target" => return Err(invalid("direct or dryrun")),
            "dryrun" => dry_switch = switch()?,
            "install-systemd-unit" => flags.install = switch()?,
            _ if KLOG_SWITCHES.contains(&name) => drop(switch()?),
            _ if KLOG_VALUES.contains(&name) => {}
            _ => return Err(Refusal::Invalid(format!("flag provided but not defined: -{name}"))),
        }
    }
    Ok(Flags { dry_run: dry_target || dry_switch, ..flags })
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// Go takes the base from the prefix.
fn integer(text: &str) -> Option<i64> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |digits| (-1, digits));
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, radix)));
    let (digits, radix) = prefixed.unwrap_or((digits, 10));
    i64::try_from(u64::from_str_radix(digits, radix).ok()?).ok().map(|number| sign * number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Flags, Refusal> {
        parse(line.split_whitespace().map(str::to_owned))
    }

    #[test]
    fn the_line_from_user_data_installs() {
        let flags = parsed("--install-systemd-unit --conf=/opt/kops/conf/kube_env.yaml --v=8").unwrap();
        assert_eq!((flags.install, flags.dry_run, flags.retries), (true, false, None));
        assert_eq!(flags.conf, "/opt/kops/conf/kube_env.yaml");
    }

    #[test]
    fn values_may_follow_but_switches_take_only_an_equals_sign() {
        let flags =
            parsed("-conf a=b -v 8 -retries 0x10 --install-systemd-unit=F -dryrun false -cache ignored").unwrap();
        assert_eq!(flags, Flags { conf: "a=b".into(), cache: None, retries: Some(16), dry_run: true, install: false });
        assert_eq!(parsed("-retries -1 -- -nonsense").unwrap().retries, None);
    }

    #[test]
    fn mistakes_name_the_flag() {
        for (line, name) in [
            ("-conf", "-conf"),
            ("-retries=x", "-retries"),
            ("-target=tf", "-target"),
            ("-one_output=2", "-one_output"),
            ("-x", "-x"),
        ] {
            assert!(matches!(parsed(line), Err(Refusal::Invalid(message)) if message.contains(name)), "{line}");
        }
    }
}
