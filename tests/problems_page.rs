//! Keeps `docs/problems.md` equal to the table of problem codes. `UPDATE_DOCS=1` rewrites it.

use std::fs;

use nodeupd::problem::Code;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/problems.md");
const HEAD: &str = "\
# Problems

A problem has the same code in `status`, `systemctl status` and the journal. Its message names the place and the cause.
This page is generated from `src/problem/codes.rs`.

| Code | Cause | Next step |
| --- | --- | --- |
";

#[test]
fn the_page_lists_every_code() {
    let rows: String =
        Code::ALL.iter().map(|code| format!("| `{code}` | {} | {} |\n", code.cause(), code.hint())).collect();
    let page = format!("{HEAD}{rows}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert_eq!(fs::read_to_string(PAGE).unwrap(), page, "run this test with UPDATE_DOCS=1");
}
