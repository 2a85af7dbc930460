//! Feeds the shell from a script, a pipe or a typed entry, and stops at the first failure.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;

use super::failure::{ShellResult, Stop};
use super::shell::Shell;
use crate::sql::script::split_statements;

/// One backslash command, or any number of statements.
pub fn run_text(shell: &mut Shell, text: &str) -> ShellResult {
    if is_command(text) {
        return shell.command(text);
    }
    for statement in split_statements(text) {
        shell.statement(statement.text).map_err(|stop| stop.in_statement(&statement, None))?;
    }
    Ok(())
}

pub fn is_command(line: &str) -> bool {
    line.trim_start().starts_with('\\')
}

pub fn run_file(shell: &mut Shell, path: &Path) -> ShellResult {
    let name = path.display().to_string();
    let file =
        File::open(path).map_err(|error| Stop::Failed(format!("cannot open {name}: {error}")))?;
    run_lines(shell, BufReader::new(file), &name)
}

/// Runs each statement once its last line has come, so that a pipe can stay open.
pub fn run_lines(shell: &mut Shell, input: impl BufRead, name: &str) -> ShellResult {
    let mut pending = PendingLines { name, text: String::new(), first_line: 1 };
    for (number, line) in (1..).zip(input.lines()) {
        let line = line.map_err(|error| match error.kind() {
            ErrorKind::InvalidData => Stop::Failed(format!(
                "line {number} of {name} is not UTF-8: save it in that encoding"
            )),
            _ => Stop::Failed(format!("cannot read {name}: {error}")),
        })?;
        let line = if number == 1 { line.trim_start_matches('\u{feff}') } else { &line };
        if number == 1 && line.trim_end().contains('\r') {
            return Err(Stop::Failed(format!(
                "the lines of {name} end in a bare CR: save it with LF or CRLF"
            )));
        }
        let is_command = is_command(line) && pending.run_complete(shell, false)?;
        if is_command {
            shell.command(line)?;
        } else if !(number == 1 && line.starts_with("#!")) {
            pending.text.push_str(line);
        }
        pending.text.push('\n');
        if line.trim_end().ends_with(';') {
            pending.run_complete(shell, false)?;
        }
    }
    pending.run_complete(shell, true).map(drop)
}

/// The lines that have been read but not run.
struct PendingLines<'a> {
    name: &'a str,
    text: String,
    first_line: usize,
}

impl PendingLines<'_> {
    /// Returns whether no statement is left open.
    fn run_complete(&mut self, shell: &mut Shell, at_end: bool) -> Result<bool, Stop> {
        let text = std::mem::take(&mut self.text);
        let mut counted = 0;
        for statement in split_statements(&text) {
            self.first_line += text[counted..statement.offset].matches('\n').count();
            counted = statement.offset;
            if !statement.terminated && !at_end {
                self.text = statement.text.to_owned();
                return Ok(false);
            }
            shell.statement(statement.text).map_err(|stop| {
                stop.in_statement(&statement, Some((self.name, self.first_line)))
            })?;
        }
        self.first_line += text[counted..].matches('\n').count();
        Ok(true)
    }
}
