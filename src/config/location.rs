//! Saying where a mistake in the settings is, and what was probably meant.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::record::Error;

/// Where a group of settings was written, so that a later check can point at the line.
#[derive(Debug, Clone, Default)]
pub(crate) struct Location {
    /// `None` for settings made in code.
    pub file: Option<String>,
    /// The line of the table's header, for mistakes that belong to no one key.
    pub line: usize,
    pub key_lines: BTreeMap<String, usize>,
}

impl Location {
    pub fn config_error(&self, key: &str, message: impl Display) -> Error {
        // An inner key that is not set is blamed on the table that lacks it.
        let line = self.key_lines.get(key).or_else(|| self.key_lines.get(key.split_once('.')?.0));
        self.config_error_at(line.copied().unwrap_or(self.line), message)
    }

    pub fn config_error_at(&self, line: usize, message: impl Display) -> Error {
        Error::settings(match &self.file {
            Some(file) => format!("{file}:{line}: {message}"),
            None => message.to_string(),
        })
    }

    /// The folder that holds the settings file, where its relative paths start.
    #[cfg(any(feature = "activemq", feature = "rabbitmq"))]
    pub fn folder(&self) -> &std::path::Path {
        let file = std::path::Path::new(self.file.as_deref().unwrap_or_default());
        file.parent().unwrap_or(file)
    }
}

/// Finds the line of a byte offset in a settings file.
pub(super) struct LineIndex {
    file: String,
    line_ends: Vec<usize>,
}

impl LineIndex {
    pub fn new(file: String, text: &str) -> Self {
        Self { file, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    pub fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    pub fn location(&self, offset: usize) -> Location {
        Location { file: Some(self.file.clone()), line: self.line(offset), ..Location::default() }
    }
}

/// The end of a message about an unknown word: the nearest known one if any is close, or else all.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |candidate: &str| {
        let word = plain(word);
        let candidate = plain(candidate);
        strsim::jaro_winkler(&word, &candidate).max(strsim::normalized_damerau_levenshtein(&word, &candidate))
    };
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) >= 0.75 => format!("did you mean `{best}`?"),
        Some(_) => format!("expected one of `{}`", known.join("`, `")),
        None => "there are none to choose from".into(),
    }
}
