//! A scripted HTTP server, and a process of its own for each test, since endpoints come from the environment.

use std::future::Future;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

/// Runs `test` in a child that has no variables but the endpoints, all of which lead to the mock that it is given.
pub fn isolated<F: Future<Output = ()>>(test: impl FnOnce(Mock) -> F) {
    const INSIDE: &str = "NODEUPD_TEST_INSIDE";
    if env::var_os(INSIDE).is_none() {
        let (name, home) = (thread::current().name().unwrap().to_owned(), tempfile::tempdir().unwrap());
        let mut child = Command::new(env::current_exe().unwrap());
        let output =
            child.args(["--exact", &name]).env_clear().env(INSIDE, "1").env("HOME", home.path()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let mock = Mock::start();
    for name in ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "NODEUPD_METADATA_ENDPOINT"] {
        set(name, &mock.url);
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(mock));
}

pub fn set(name: &str, value: &str) {
    // SAFETY: the child runs one test on one thread, and the mock's thread never reads the environment.
    unsafe { env::set_var(name, value) };
}

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    rules: Vec<(String, String)>,
    requests: Vec<Request>,
}

#[derive(Clone)]
pub struct Request {
    /// Its first line, headers and body.
    pub text: String,
    pub source_port: u16,
}

impl Mock {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let server = mock.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                server.serve(stream.peer_addr().unwrap().port(), stream);
            }
        });
        mock
    }

    pub fn get(&self, path: &str, body: &str) {
        self.on(&format!("GET {path} "), "200 OK", body);
    }

    /// Answers requests that contain `pattern`. The newest rule wins. Headers may follow the status in `head`.
    pub fn on(&self, pattern: &str, head: &str, body: &str) {
        self.state.lock().unwrap().rules.push((pattern.to_owned(), reply(head, body)));
    }

    pub fn seen(&self, pattern: &str) -> Vec<Request> {
        self.state.lock().unwrap().requests.iter().filter(|request| request.text.contains(pattern)).cloned().collect()
    }

    pub fn serve(&self, source_port: u16, stream: impl Read + Write) {
        let (mut stream, mut text) = (BufReader::new(stream), String::new());
        while !text.ends_with("\r\n\r\n") {
            if stream.read_line(&mut text).unwrap_or(0) == 0 {
                return;
            }
        }
        let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut text).unwrap();
        let mut state = self.state.lock().unwrap();
        let rule = state.rules.iter().rfind(|(pattern, _)| text.contains(pattern));
        let answer = rule.map_or_else(|| reply("404 Not Found", ""), |(_, answer)| answer.clone());
        state.requests.push(Request { text, source_port });
        // A client that has its answer from another request may be gone.
        let _ = stream.get_mut().write_all(answer.as_bytes());
    }
}

fn reply(head: &str, body: &str) -> String {
    format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
