//! Finds secrets in text by how they look, or by the name before them.

use std::ops::Range;

pub const MASK: &str = "<secret>";

/// At the end of a name, these say that its value is secret.
const TELLTALES: [&str; 18] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "auth",
    "authorization",
    "signature",
    "apikey",
    "accesskey",
    "accountkey",
    "privatekey",
    "secretkey",
    "storagekey",
    "keydata",
    "privatematerial",
];
/// JSON web tokens, EKS tokens, and the tokens of Google, DigitalOcean and GitHub.
const PREFIXES: [&str; 6] = ["eyJ", "k8s-aws-v1.", "ya29.", "dop_v1_", "ghp_", "github_pat_"];
/// "PRIVATE KEY" in base64, at each alignment.
const ENCODED_KEY: [&str; 3] = ["UFJJVkFURSBLRV", "BSSVZBVEUgS0VZ", "QUklWQVRFIEtFW"];
/// For a key whose last line is missing.
const LONGEST_KEY: usize = 4096;

pub fn is_telltale(name: &str) -> bool {
    let plain = name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase();
    // A variable's name may have the word anywhere, unless its end says that it only leads to a secret.
    let is_variable = !name.contains(|c: char| c.is_ascii_lowercase());
    let leads_to_one =
        ["file", "path", "dir", "name", "id", "url", "uri", "endpoint"].iter().any(|it| plain.ends_with(it));
    TELLTALES.iter().any(|word| plain.ends_with(word))
        || ["pass", "sig"].contains(&plain.as_str())
        || is_variable && !leads_to_one && ["TOKEN", "SECRET", "PASS", "_KEY"].iter().any(|word| name.contains(word))
}

pub fn is_bootstrap_token(word: &str) -> bool {
    let is_part =
        |part: &str, length| part.len() == length && part.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    word.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

pub fn clean(text: &str) -> String {
    replace(text, find(text), MASK)
}

/// The ranges may overlap, and come in any order.
pub fn replace(text: &str, mut ranges: Vec<Range<usize>>, mask: &str) -> String {
    ranges.sort_by_key(|range| range.start);
    let (mut done, mut end) = (String::with_capacity(text.len()), 0);
    for range in ranges {
        if range.start > end || done.is_empty() {
            done += text.get(end..range.start).unwrap_or_default();
            done += mask;
        }
        end = end.max(range.end);
    }
    done + text.get(end..).unwrap_or_default()
}

pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<_> = keys(text).collect();
    for (start, word) in words(text, |c| c.is_whitespace() || "\"'\\<>".contains(c)) {
        found.extend(in_url(word).into_iter().flatten().map(|part| start + part.start..start + part.end));
    }
    for (start, word) in words(text, |c| !c.is_ascii_alphanumeric() && !"+/_-.".contains(c)) {
        let word = word.trim_end_matches('.');
        let end = start + word.len();
        found.extend(is_token(word).then_some(start..end));
        let value = value_after(word, text.get(end..).unwrap_or_default());
        found.extend(value.map(|value| end + value.start..end + value.end));
    }
    found.retain(|range| !range.is_empty());
    found
}

/// Each with its offset.
pub fn words(text: &str, is_gap: impl Fn(char) -> bool) -> impl Iterator<Item = (usize, &str)> {
    let offset = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    text.split(is_gap).filter(|word| !word.is_empty()).map(move |word| (offset(word), word))
}

fn keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    const LABEL: &str = "PRIVATE KEY-----";
    text.match_indices("-----BEGIN ").filter_map(|(start, _)| {
        let rest = text.get(start..text.floor_char_boundary(start + 4 * LONGEST_KEY))?;
        let mut labels = rest.match_indices(LABEL).map(|(at, _)| at + LABEL.len());
        labels.next().filter(|first| *first < 48)?;
        Some(start..start + labels.next().unwrap_or_else(|| rest.floor_char_boundary(LONGEST_KEY)))
    })
}

/// The login, and the query.
fn in_url(word: &str) -> [Option<Range<usize>>; 2] {
    let Some((scheme, rest)) = word.split_once("://") else { return [None, None] };
    let start = scheme.len() + "://".len();
    let authority = rest.split('/').next().unwrap_or_default();
    // A password may have a slash in it.
    let lacks_port = |(_, port): (&str, &str)| !authority.starts_with('[') && port.parse::<u16>().is_err();
    let login = if authority.split_once(':').is_some_and(lacks_port) { rest } else { authority }.rfind('@');
    let query = rest.find('?').map(|at| start + at + 1..word.trim_end_matches([':', ',', ')']).len());
    [login.map(|at| start..start + at), query]
}

fn is_token(word: &str) -> bool {
    is_bootstrap_token(word)
        || word.len() >= 24 && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        || word.len() == 20 && ["AKIA", "ASIA"].iter().any(|prefix| word.starts_with(prefix))
        || ENCODED_KEY.iter().any(|mark| word.contains(mark))
}

/// Where in `rest` the value is, if the word before it announces a secret.
fn value_after(name: &str, rest: &str) -> Option<Range<usize>> {
    const QUOTES: [char; 2] = ['"', '\''];
    let is_scheme = ["Bearer", "Basic"].contains(&name);
    let after_name = rest.trim_start_matches(['"', '\'', '\\']).trim_start_matches(' ');
    let (assigned, value) = match after_name.strip_prefix(['=', ':']) {
        Some(value) => (after_name.starts_with('='), value),
        None if (is_scheme || name.starts_with("--")) && rest.starts_with(' ') => (false, rest),
        None => return None,
    };
    if !is_scheme && !is_telltale(name.rsplit(['/', '.']).next()?) {
        return None;
    }
    let value = value.trim_start_matches([' ', '[', '\\']);
    let quote = value.chars().next().filter(|c| QUOTES.contains(c));
    let value = value.strip_prefix(QUOTES).unwrap_or(value);
    let ends = |c: char| quote.map_or(c.is_whitespace() || "\"',;&".contains(c), |quote| c == quote || c == '\n');
    let secret = value.split(ends).next()?.trim_end_matches('\\');
    let is_prose = !assigned && quote.is_none() && !name.to_ascii_lowercase().contains("passw") && {
        let word = secret.trim_end_matches([':', '.']);
        word.len() < 16 && (word.bytes().all(|c| c.is_ascii_alphabetic()) || word.parse::<u16>().is_ok())
    };
    let is_path = secret.starts_with('/') && !secret.contains(|c: char| c.is_ascii_uppercase());
    let is_plain = ["true", "false", "null", "{", "{}", "]", "|", "|-", ">", ">-", MASK].contains(&secret);
    let start = rest.len() - value.len();
    (!is_prose && !is_path && !is_plain && !secret.starts_with("--")).then(|| start..start + secret.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_shapes_are_masked() {
        for text in [
            "dial http://me:hunter2@proxy:3128: refused",
            "dial http://me:a/hunter2@proxy:3128",
            "GET \"https://store/a?X-Amz-Signature=hunter2\": 403",
            "FLAG: --token=\"a hunter2\"",
            "run --password hunter2 --v=2",
            r#"{\"clientSecret\":\"hunter2\"}"#,
            "Authorization: Bearer hunter2",
            "MY_TOKEN_2=hunter2 x",
            "mount -o user=me,pass=hunter2,ro",
            "token abcdef.hunter2000000000.",
            "got eyJhbGciOi.hunter2hunter2.c2ln",
            "é -----BEGIN RSA PRIVATE KEY-----\nkubelet: hunter2\n-----END RSA PRIVATE KEY-----",
            "-----BEGIN PRIVATE KEY-----\nhunter2 é",
            "LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBLRVktLS0tLQhunter2",
        ] {
            assert!(!clean(text).contains("hunter2") && clean(text).contains(MASK), "{}", clean(text));
            assert_eq!(clean(&clean(text)), clean(text));
        }
    }

    #[test]
    fn what_explains_a_failure_stays() {
        for text in [
            "failed to load token: open /var/run/token: no such file",
            "--token-auth-file=/a --anonymous-auth=false --authorization-mode=Webhook",
            "Unauthorized: 401 from https://api:443/v2/pause@sha256:00",
            "AWS_WEB_IDENTITY_TOKEN_FILE=token",
            "-----BEGIN CERTIFICATE-----\nabc\n-----END CERTIFICATE-----",
        ] {
            assert_eq!(clean(text), text);
        }
    }
}
