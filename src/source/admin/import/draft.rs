//! One `[[mapping]]` as TOML. All text from the input passes through here, and stays text.

use std::fmt::Display;

use super::ImportReport;
use super::fields::Maybe;
use super::unknown::{Name, TextPart, Unknowns};
use super::variables::VariableNames;

pub(crate) struct Draft<'a, 'b> {
    name: &'a str,
    /// The name of the function's first mapping.
    owner: &'a str,
    variables: &'a mut VariableNames<'b>,
    lines: String,
    /// What the variables in the next line mean.
    meanings: Vec<String>,
    /// Shown above the mapping, and in the report.
    notes: Vec<String>,
    /// The meanings so far, for the report.
    requests: Vec<String>,
    is_incomplete: bool,
    /// Why it must not run until someone has looked.
    pub doubts: Vec<String>,
    pub filters: Vec<String>,
}

impl<'a, 'b> Draft<'a, 'b> {
    pub fn new(name: &'a str, owner: &'a str, variables: &'a mut VariableNames<'b>) -> Self {
        let mut draft = Self {
            name,
            owner,
            variables,
            lines: String::new(),
            meanings: Vec::new(),
            notes: Vec::new(),
            requests: Vec::new(),
            is_incomplete: false,
            doubts: Vec::new(),
            filters: Vec::new(),
        };
        draft.text("name", name);
        draft
    }

    pub fn unknowns(&self) -> &'b Unknowns {
        self.variables.unknowns
    }

    pub fn unknown(&self, meaning: impl Into<String>) -> String {
        self.unknowns().anonymous(meaning)
    }

    /// An unknown that all of the function's mappings share.
    pub fn lacking(&mut self, key: &str, meaning: &str) -> String {
        self.variables.lacking(self.owner, key, meaning)
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn lacks(&mut self, note: impl Into<String>) {
        self.note(note);
        self.is_incomplete = true;
    }

    /// For a number or a switch.
    pub fn plain(&mut self, key: &str, value: impl Display) {
        for meaning in self.meanings.drain(..) {
            self.lines += &comment(&meaning);
            self.requests.push(meaning);
        }
        let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        self.lines += &format!("{} = {value}\n", if is_bare { key.into() } else { basic_string(key) });
    }

    pub fn maybe(&mut self, key: &str, value: Maybe<impl Display>) {
        match value {
            Maybe::Known(value) => self.plain(key, value),
            Maybe::Unknown(text) => self.text(key, &text),
        }
    }

    /// Zero is left out.
    pub fn seconds(&mut self, key: &str, seconds: Option<Maybe<i64>>) {
        match seconds {
            Some(Maybe::Known(seconds @ 1..)) => self.text(key, &format!("{seconds}s")),
            Some(Maybe::Unknown(text)) => self.text(key, &format!("{text}s")),
            _ => {}
        }
    }

    pub fn text(&mut self, key: &str, text: &str) {
        let value = self.string(key, text);
        self.plain(key, value);
    }

    pub fn list(&mut self, key: &str, items: &[String]) {
        let items: Vec<String> = items.iter().map(|item| self.string(key, item)).collect();
        self.plain(key, format!("[{}]", items.join(", ")));
    }

    pub fn inline_table(&mut self, key: &str, entries: &[(&str, String)]) {
        let entry = |(name, text): &(&str, String)| format!("{name} = {}", self.string(name, text));
        let entries: Vec<String> = entries.iter().map(entry).collect();
        self.plain(key, format!("{{ {} }}", entries.join(", ")));
    }

    pub fn begin_environment(&mut self) {
        self.lines += "\n[mapping.env]\n";
    }

    pub fn finish(self, report: &mut ImportReport) -> String {
        let comments: String = self.notes.iter().map(|note| comment(note)).collect();
        for note in self.notes.iter().chain(&self.requests) {
            let note = format!("{}: {note}", self.name);
            if !report.notes.contains(&note) {
                report.notes.push(note);
            }
        }
        report.is_incomplete |= self.is_incomplete;
        format!("\n{comments}[[mapping]]\n{}", self.lines)
    }

    fn string(&mut self, key: &str, text: &str) -> String {
        let mut parts = self.unknowns().parts(text);
        // The settings file would read `$` and `${NAME}` together as a literal `${NAME}`.
        let has_dollar =
            parts.windows(2).any(|pair| matches!(pair, [TextPart::Text(text), _] if text.ends_with('$')));
        let whole;
        if has_dollar || text.contains(char::REPLACEMENT_CHARACTER) {
            let why = if has_dollar {
                "part of it is unknown"
            } else {
                "the file has it in another encoding than UTF-8"
            };
            whole = self.unknown(format!("the whole value, since {why}"));
            parts = self.unknowns().parts(&whole);
        }
        let mut written = String::new();
        for part in parts {
            match part {
                TextPart::Text(text) => written += &text.replace("${", "$${"),
                TextPart::Unknown(number, unknown) => {
                    let variable = self.variables.name(number, &unknown, &format!("{} {key}", self.name));
                    if let Name::Exact { default: Some(default), .. } = &unknown.name {
                        written += &format!("${{{variable}:-{default}}}");
                        continue;
                    }
                    written += &format!("${{{variable}}}");
                    let meaning = format!("set {variable} to {}", unknown.meaning);
                    if !self.meanings.contains(&meaning) {
                        self.meanings.push(meaning);
                    }
                }
            }
        }
        // A filter is easier to read without a backslash before each of its quotes.
        let can_be_literal = !written.contains(|c| c == '\'' || steers(c));
        if written.contains('"') && can_be_literal { format!("'{written}'") } else { basic_string(&written) }
    }
}

/// Whether it could end a line, steer a terminal, or reorder the text around it.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// The `toml` crate would print some of what steers a terminal as it is.
fn basic_string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        c if steers(c) => format!("\\u{:04X}", c as u32),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

pub(crate) fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(steers, " "))
}
