//! Pairs of files that do, and do not, mean the same.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::is_same;
use crate::plan::Format::{self, Env, Exact, Json, Lines, Pem, Sysctl, Toml, Unit, Yaml};

fn same(format: Format, found: &str, planned: &str) -> bool {
    is_same(format, found.as_bytes(), planned.as_bytes())
}

#[test]
fn another_spelling_is_the_same() {
    for (format, found, planned) in [
        (Yaml, "b: 1\nwait: 0s\nlogging: {verbosity: 0, size: '0'}\nat: null\na: [x]", "a:\n- x\nb: 1\nstatus: {}"),
        (Yaml, "args: [run, --b=1, --a=2, --c]", "args: [run, --c, --a=2, --b=1]"),
        (Yaml, "matchImages: [b, a]", "matchImages: [a, b]"),
        (Json, r#"{"a": 1, "b": []}"#, r#"{"a":1}"#),
        (Toml, "[a]\n[a.b]\nc = 'x'\n[empty]", "a.b.c = \"x\""),
        (Env, "B=\"--y=1 --x=2\"\nA=\"1\"", "# note\nA=1\nB=\"--x=2  --y=1\""),
        (Sysctl, "# note\na.b=1\na.b = 2\t3", "a.b = 2 3"),
        (
            Unit,
            "[Unit]\nDescription=Old\n[Service]\nB=1\nA=2",
            "# note\n[Service]\nA = 2\nB=1\n[Unit]\nDocumentation=x",
        ),
        (Lines, "b\n\n# note\na", "a\nb"),
        (Pem, "-----BEGIN X-----\r\nAAAA\r\nAAAA\r\n-----END X-----", "-----BEGIN X-----\nAAAAAAAA\n-----END X-----\n"),
    ] {
        assert!(same(format, found, planned), "{found}");
    }
}

#[test]
fn a_difference_that_could_matter_is_never_passed_over() {
    for (format, found, planned) in [
        (Yaml, "a: 1", "a: 1\nfailSwapOn: false"),
        (Yaml, "a: 1", "a: 1\nreadOnlyPort: 0"),
        (Yaml, "a: 1\nb: 2", "a: 1"),
        (Yaml, "a: 1\n---\nb: 2", "a: 1"),
        (Yaml, "dns: [a, b]", "dns: [b, a]"),
        (Yaml, "args: [--a=1, --a=2]", "args: [--a=2, --a=1]"),
        (Yaml, "args: [--b, --a, x]", "args: [--a, --b, x]"),
        (Yaml, "args: [--, --b=1, --a=1]", "args: [--, --a=1, --b=1]"),
        (Yaml, "a: [", "a: [ "),
        (Yaml, "", "a: 1"),
        (Env, "A=\"b a\"", "A=\"a b\""),
        (Env, "A=1", "A=1\nB="),
        (Unit, "[Service]\nA=1\nA=2", "[Service]\nA=2\nA=1"),
        (Unit, "[Service]\nA=1", "[Unit]\nA=1"),
        (Unit, "[Route]\nA=1\n[Route]\nB=2", "[Route]\nA=1\nB=2"),
        (Pem, "junk", "other junk"),
        (Exact, "a\n", "a"),
    ] {
        assert!(!same(format, found, planned), "{found}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_order_of_settings_never_matters_and_a_value_always_does(
        settings in prop::collection::btree_map("k[a-z]{1,5}", 1..1000_u32, 1..6),
    ) {
        type Line = fn(&str, u32) -> String;
        let styles: [(Format, &str, Line); 6] = [
            (Yaml, "", |key, value| format!("{key}: {value}\n")),
            (Toml, "", |key, value| format!("{key} = {value}\n")),
            (Env, "", |key, value| format!("{key}={value}\n")),
            (Env, "FLAGS=", |key, value| format!("--{key}={value} ")),
            (Sysctl, "", |key, value| format!("{key} = {value}\n")),
            (Unit, "[Service]\n", |key, value| format!("{key}={value}\n")),
        ];
        for (format, head, line) in styles {
            let text = |pairs: &[(&String, u32)]| pairs.iter().fold(head.to_owned(), |text, (key, value)| text + &line(key, *value));
            let mut pairs: Vec<_> = settings.iter().map(|(key, value)| (key, *value)).collect();
            let found = text(&pairs);
            pairs.reverse();
            prop_assert!(same(format, &found, &text(&pairs)), "{found}");
            pairs[0].1 += 1;
            prop_assert!(!same(format, &found, &text(&pairs)), "{found}");
        }
    }
}
