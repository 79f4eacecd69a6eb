//! Tables for people, and JSON for scripts.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::table;

type Printed = super::CliResult<()>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

tokio::task_local! {
    /// Each line, and whether it is a warning.
    static CAPTURED: RefCell<Vec<(bool, String)>>;
}

/// Runs a command for the page, and returns the lines that it would have printed, with its warnings last.
pub(super) async fn captured<T>(command: impl Future<Output = T>) -> (T, Vec<String>) {
    let (output, mut lines) =
        CAPTURED.scope(RefCell::default(), async { (command.await, CAPTURED.with(RefCell::take)) }).await;
    lines.sort_by_key(|&(is_warning, _)| is_warning);
    (output, lines.into_iter().map(|(_, line)| line).collect())
}

fn capture(text: &impl Display, is_warning: bool) -> bool {
    CAPTURED.try_with(|lines| lines.borrow_mut().push((is_warning, text.to_string()))).is_ok()
}

/// Spells out whatever could steer a terminal, or reorder the text around it.
pub fn inert(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    spelled_out(text, steers, |c| c.escape_default().collect())
}

/// JSON by itself escapes only the controls below a space.
pub fn inert_json(json: String) -> String {
    if json.is_ascii() && !json.contains('\u{7F}') {
        return json;
    }
    spelled_out(&json, |c| ('\u{7F}'..='\u{9F}').contains(&c), |c| format!("\\u{:04x}", c as u32))
}

fn spelled_out(text: &str, is_unsafe: impl Fn(char) -> bool, spell: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { safe.push_str(&spell(c)) } else { safe.push(c) }
    }
    safe
}

/// Quotes a word of a command that the user may paste into a shell.
pub(super) fn shell_word(word: &str) -> String {
    shlex::try_quote(word).unwrap_or(word.into()).into_owned()
}

pub(super) fn print(text: impl Display) -> Printed {
    if capture(&text, false) { Ok(()) } else { Ok(writeln!(std::io::stdout(), "{text}")?) }
}

pub(super) fn is_closed_pipe(error: &crate::record::AnyError) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Prints a line on standard error. A closed pipe there must not cut a command short.
pub fn warn(text: impl Display) {
    let text = inert(&text.to_string());
    if !capture(&text, true) {
        let _ = writeln!(std::io::stderr(), "{text}");
    }
}

impl Output {
    /// Prints `json` for a script, or else `text`.
    pub fn say(self, json: &Value, text: impl Display) -> Printed {
        print(if self.json { inert_json(json.to_string()) } else { inert(&text.to_string()) })
    }

    /// Says what was changed. The exit code must tell of that work even if nobody reads this.
    pub fn sum_up(self, json: &Value, text: impl Display) -> Printed {
        self.say(json, text).or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
    }

    /// Prints objects as a JSON array, or as a table of these columns that fits the terminal.
    pub fn table(self, columns: &[&str], rows: &[Value]) -> Printed {
        if self.json {
            return self.say(&rows.into(), "");
        }
        let header: Vec<_> = columns.iter().map(|name| name.replace('_', " ").to_uppercase()).collect();
        let cells = |row: &Value| columns.iter().map(|&name| cell(&row[name])).collect();
        print(table::render(&header, &rows.iter().map(cells).collect::<Vec<_>>(), table::screen_width()))
    }
}

/// As [`inert`], but it keeps line breaks, so that a traceback can be read.
pub fn inert_lines(text: &str) -> String {
    text.lines().map(|line| inert(&line.replace('\t', "    "))).collect::<Vec<_>>().join("\n")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => inert_lines(text),
        other => inert(&other.to_string()),
    }
}

/// Drawn on standard error, and only if that is a terminal.
pub fn progress(total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() {
        "{wide_bar} {human_pos}/{human_len} {eta}"
    } else {
        "{spinner} {human_pos} {per_sec}"
    };
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

pub(super) fn confirm(question: &str, is_agreed: bool) -> Result<(), crate::record::Error> {
    if is_agreed {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(super::config_error(
            "not confirmed, so nothing was changed; pass --yes to skip the question",
        ));
    }
    let mut answer = String::new();
    let _ = write!(std::io::stderr(), "{question} Type yes to go on: ");
    let _ = std::io::stdin().read_line(&mut answer);
    if answer.trim() == "yes" {
        Ok(())
    } else {
        Err(super::config_error("not confirmed, so nothing was changed; to go on, type yes in full"))
    }
}
