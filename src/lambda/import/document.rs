//! A file of JSON or YAML.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::yaml::{self, Dialect};
use crate::source::admin::import::{ImportResult, unknown};

/// CloudFormation stops at 1 MB. A list of several thousand functions fits in this.
const MAX_SIZE: u64 = 16 << 20;

pub(super) struct Document {
    name: String,
    /// Where the paths in it start, as seen from the current directory.
    pub folder: PathBuf,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> ImportResult<Self> {
        let is_stdin = path == "-";
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let read = if is_stdin {
            std::io::stdin().take(MAX_SIZE + 1).read_to_end(&mut bytes)
        } else {
            std::fs::File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        };
        read.map_err(|error| format!("cannot read {name}: {error}"))?;
        if bytes.len() as u64 > MAX_SIZE {
            return Err(format!("{name} is over 16 MiB, the limit for an import"));
        }
        let is_pipe = path.starts_with("/dev/stdin") || path.starts_with("/dev/fd");
        let folder = path.parent().filter(|_| !is_pipe).unwrap_or(Path::new("")).into();
        Ok(Self { name, folder, text: encoding_rs::UTF_8.decode(&bytes).0.into() })
    }

    /// There may be several, as when a shell loop appends to one file.
    pub fn values(&self, dialect: Dialect) -> ImportResult<Vec<Value>> {
        let values: Vec<Value> = if self.text.trim_start().starts_with(['{', '[']) {
            let values = serde_json::Deserializer::from_str(&self.text).into_iter();
            values.collect::<Result<_, _>>().map_err(|error| format!("not valid JSON: {error}"))?
        } else {
            yaml::parse(&self.text, dialect)?
        };
        if values.iter().any(unknown::is_within) {
            return Err("it has a NUL character, which no setting can hold".into());
        }
        Ok(values)
    }

    pub fn blame(&self, problem: &str) -> String {
        format!("{}: {problem}", self.name)
    }
}
