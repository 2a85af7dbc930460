//! A Python script behind a pipe, so that its slow imports are done once for all tests.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use serde_json::Value;

/// It ends when its input closes, which is when the tests end.
pub struct Python(Mutex<Child>);

impl Python {
    /// `interpreter` names the environment variable that holds its path.
    pub fn start(interpreter: &str, script: &str) -> Self {
        let program = std::env::var(interpreter)
            .unwrap_or_else(|_| panic!("needs {interpreter}: run scripts/test"));
        let child = Command::new(program)
            .args(["-u", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self(Mutex::new(child.unwrap()))
    }

    /// Each request is a line of JSON, and so is its reply: `{"result": …}` or `{"error": text}`.
    #[track_caller]
    pub fn ask(&self, request: Value) -> Value {
        let (mut child, mut line) = (self.0.lock(), String::new());
        writeln!(child.stdin.as_mut().unwrap(), "{request}").unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let mut reply: Value = serde_json::from_str(&line).expect("Python has ended");
        assert!(reply["error"].is_null(), "{request}\n{}", reply["error"].as_str().unwrap());
        reply["result"].take()
    }
}
