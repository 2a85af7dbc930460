//! The interactive prompt: editing, history and completion.

use std::borrow::Cow;

use datafusion_cli::helper::CliHelper;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};
use tokio::runtime::Handle;

use super::completion::complete;
use super::failure::{ShellResult, Stop};
use super::script::{is_command, run_text};
use super::shell::Shell;
use crate::session::PaimonSession;
use crate::sql::script::split_statements;

pub fn run_prompt(shell: &mut Shell) -> ShellResult {
    let failed = |error: ReadlineError| Stop::Failed(format!("cannot read the terminal: {error}"));
    let mut editor =
        Editor::with_config(Config::builder().completion_type(CompletionType::List).build())
            .map_err(failed)?;
    editor.set_helper(Some(EditorHelper {
        inner: CliHelper::new(&Default::default(), shell.printing.color),
        session: shell.session.clone(),
        runtime: shell.runtime.clone(),
    }));
    // The shell works without a history, so a file that is missing or read-only is no error.
    let history = super::home_file(".paimon_history");
    history.iter().for_each(|path| _ = editor.load_history(path));
    if !shell.printing.quiet {
        println!("paimon-cli {}", env!("CARGO_PKG_VERSION"));
    }
    loop {
        editor.helper().inspect(|helper| helper.inner.reset_hint());
        let entry = match editor.readline("> ") {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        if !split_statements(&entry).iter().any(|statement| statement.may_hold_secret()) {
            editor.add_history_entry(entry.trim()).map_err(failed)?;
            history.iter().for_each(|path| _ = editor.append_history(path));
        }
        shell.interrupted = false;
        match run_text(shell, as_command(&entry)) {
            Ok(()) => {}
            Err(Stop::Quit) => return Ok(()),
            Err(stop) => _ = stop.report(),
        }
    }
}

/// Turns `help`, `exit` and `quit` into the backslash commands that a new user does not know yet.
fn as_command(entry: &str) -> &str {
    match entry.trim().trim_end_matches(';').to_lowercase().as_str() {
        "help" => "\\?",
        "exit" | "quit" => "\\q",
        _ => entry,
    }
}

/// Completes, highlights and validates what is typed at the prompt.
struct EditorHelper {
    inner: CliHelper,
    session: PaimonSession,
    runtime: Handle,
}

impl Completer for EditorHelper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &line[..cursor];
        if typed.matches('\'').count() % 2 == 1 || typed.starts_with("\\i ") {
            return FilenameCompleter::new().complete_path(line, cursor);
        }
        let (start, words) = self.runtime.block_on(complete(&self.session, line, cursor));
        let pair = |word: String| Pair { display: word.clone(), replacement: word };
        Ok((start, words.into_iter().map(pair).collect()))
    }
}

impl Validator for EditorHelper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let entry = as_command(context.input());
        let is_complete = is_command(entry)
            || split_statements(entry).iter().all(|statement| statement.terminated);
        Ok(if is_complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for EditorHelper {
    fn highlight<'l>(&self, line: &'l str, cursor: usize) -> Cow<'l, str> {
        self.inner.highlight(line, cursor)
    }

    fn highlight_char(&self, line: &str, cursor: usize, kind: CmdKind) -> bool {
        self.inner.highlight_char(line, cursor, kind)
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        self.inner.highlight_hint(hint)
    }
}

impl Hinter for EditorHelper {
    type Hint = String;

    fn hint(&self, line: &str, cursor: usize, context: &Context<'_>) -> Option<String> {
        self.inner.hint(line, cursor, context)
    }
}

impl Helper for EditorHelper {}
