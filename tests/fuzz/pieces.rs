//! The small parsers, each with a rule that must hold for whatever it accepts.

use nodeupd::engine::is_same_meaning;
use nodeupd::fetch::store::Location;
use nodeupd::host::{hosts, sysctl};
use nodeupd::input::{Duration, Quantity, env_file};
use nodeupd::node::env;
use nodeupd::node::labels::{self, Label, Taint};
use nodeupd::node::unit::UnitFile;
use nodeupd::node::version::Version;
use nodeupd::plan::{Format, Hosts};
use nodeupd::settings::placeholders;
use nodeupd::source::kops::controller::challenge_in;
use nodeupd::source::kubelet_rules::{Given, Machine};
use serde_json::json;

use super::{fuzz, mutate};

/// These are that much quicker than a whole file.
const PER_ROUND: u64 = 20;

fn fuzz_text(samples: &[&str], target: impl Fn(&str)) {
    let make = |rng: &mut fastrand::Rng| {
        let sample = samples[rng.usize(..samples.len())];
        mutate::text(rng, sample).into_bytes()
    };
    fuzz(PER_ROUND, make, |bytes| target(str::from_utf8(bytes).unwrap()));
}

#[test]
fn a_duration_is_read_back() {
    fuzz_text(&["1h30m0.5s", "-250ms", "2562047h47m16.854775807s", "1.5µs"], |text| {
        if let Some(duration) = Duration::parse(text) {
            assert_eq!(Duration::parse(&duration.to_string()), Some(duration));
        }
    });
}

#[test]
fn a_quantity_keeps_its_size() {
    fuzz_text(&["150m", "1.5Gi", "12e4", "-.25", "8Ei"], |text| {
        let Some(quantity) = Quantity::parse(text) else { return };
        let is_near = |other: f64| (other - quantity.approximately()).abs() <= other.abs() * 1e-9;
        assert!(is_near(quantity.decimal().parse().unwrap()));
        assert!(Quantity::parse(&quantity.to_string()).is_none_or(|again| is_near(again.approximately())));
    });
}

#[test]
fn an_environment_file_is_read_back() {
    fuzz_text(&["# a\nA=b c\nB='d\ne'\"\\\"f\"\nC=g\\\nh\n"], |text| {
        let variables = env_file::parse(text);
        if let Ok(written) = env::render(&variables) {
            assert_eq!(env_file::parse(&written), variables);
        }
    });
}

#[test]
fn flags_are_read_back_and_judged() {
    let line =
        "--v 2 --node-labels=a=b,c.d/e=f '--eviction-hard=memory.available<5%' --kube-reserved \"cpu=1,memory=1Gi\"";
    fuzz_text(&[line], |text| {
        let words = env::split(text);
        assert_eq!(env::split(&env::arguments(&words)), words);
        let mut given = Given::default();
        given.words(words.into_iter().map(|word| ("here".to_owned(), word)).collect());
        let machine = Machine { kubelet: Version::parse(text), memory: Some(1e9), cpus: Some(2.0) };
        assert!(given.problems(machine).all(|problem| problem.message.starts_with("here: ")));
    });
}

#[test]
fn labels_and_taints_are_read_back() {
    fuzz_text(&["a=b,example.com/c=", "a=b:NoSchedule,c:NoExecute"], |text| {
        if let Ok(read) = labels::from_flag::<Label>(text) {
            assert_eq!(labels::from_flag(&labels::to_flag(&read)), Ok(read));
        }
        if let Ok(read) = labels::from_flag::<Taint>(text) {
            assert_eq!(labels::from_flag(&labels::to_flag(&read)), Ok(read));
        }
    });
}

#[test]
fn one_merge_of_the_hosts_file_is_enough() {
    let records = [("api.invalid".to_owned(), vec!["192.0.2.1".parse().unwrap()])].into();
    let ours = Hosts { name: "a".into(), begin: "# begin".into(), end: "# end".into(), records };
    let sample = b"127.0.0.1 localhost # a\n192.0.2.9 api.invalid b\n# begin\n192.0.2.2\tapi.invalid\n# end\n::1 c\n";
    fuzz(
        PER_ROUND,
        |rng| mutate::bytes(rng, sample),
        |bytes| {
            let merged = hosts::merge(bytes, &ours).unwrap_or_else(|| bytes.to_vec());
            assert_eq!(
                (hosts::found(&merged, &ours).records, hosts::merge(&merged, &ours)),
                (ours.records.clone(), None)
            );
        },
    );
}

#[test]
fn sameness_of_units_and_other_files_goes_both_ways() {
    let unit = "[Unit]\nAfter=a b\n# c\n[Service]\nEnvironment=\"A=b c\"\nExecStart=/bin/a --b \\\n  --c=d\n";
    for (format, sample) in [
        (Format::Unit, unit),
        (Format::Env, "DAEMON_ARGS=\"--a=b --c=d,e\"\nHOME=/root\n"),
        (Format::Sysctl, "# a\n-a.b = 1\na/c=2 3\n"),
        (Format::Yaml, "a: [1m0s, '--b=c']\nd: {e: 1}\n"),
    ] {
        fuzz_text(&[sample], |text| {
            let is_same = |a: &str, b: &str| is_same_meaning(format, a.as_bytes(), b.as_bytes());
            assert_eq!(is_same(text, sample), is_same(sample, text));
            assert!(sysctl::parse(text).keys().all(|key| !key.contains('\n')));
        });
    }
}

#[test]
fn a_value_stays_on_its_line_of_a_unit() {
    fuzz_text(&["Hook a b"], |text| {
        if let Ok(unit) = UnitFile::default().set("Unit", "Description", text).set("Unit", "After", "a").render() {
            let lines: Vec<_> = unit.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
            assert!(lines.len() == 3 && !lines[1].ends_with('\\'), "{unit}");
        }
    });
}

#[test]
fn text_without_a_fact_is_left_alone() {
    fuzz_text(&["a ${fact.zone} $${fact.os} ${HOME} $$"], |text| {
        let tree = json!({"a": text});
        assert!(placeholders::with_samples(tree.as_object().unwrap()) == tree || text.contains("${fact."));
    });
}

#[test]
fn a_location_shows_no_login() {
    let samples = [
        "s3://bucket/a/b",
        "azureblob://account/container/a",
        "file:///srv/a%20b",
        "metadata://gce/instance/attributes/a",
        "https://host.invalid:8443/a?b=c",
    ];
    fuzz_text(&samples, |text| {
        let with_login = text.replacen("://host", "://me:s3cr3t@host", 1);
        let shown = |text: &str| Location::parse(text).map_or_else(|problem| problem.message, |it| it.to_string());
        shown(text);
        assert!(!text.starts_with("https://host") || !shown(&with_login).contains("s3cr3t"));
    });
}

#[test]
fn a_grpc_frame_must_be_whole() {
    let frame = b"\0\0\0\0\x0b\x0a\x03one\x12\x04four";
    assert_eq!(challenge_in(frame), Some(("one".to_owned(), b"four".to_vec())));
    fuzz(
        PER_ROUND,
        |rng| mutate::bytes(rng, frame),
        |bytes| {
            if challenge_in(bytes).is_some() {
                assert_eq!(bytes[..5], (bytes.len() as u64 - 5).to_be_bytes()[3..]);
            }
        },
    );
}
