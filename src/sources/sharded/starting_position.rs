//! The `starting_position` setting.

use std::time::SystemTime;

use jiff::Timestamp;
use toml::de::DeValue;

use crate::config::FromToml;

/// Where a stream's consumer begins. It counts once, and is then stored with the leases.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartingPosition {
    /// At the oldest record.
    TrimHorizon,
    /// At the moment when the consumer first starts.
    Latest,
    /// At the first record that arrived at or after this time.
    At(SystemTime),
    /// At the checkpoints that a stopped KCL application left in this DynamoDB table. Only for Kinesis.
    Kcl(String),
}

impl FromToml for StartingPosition {
    fn parse(text: &str) -> Result<Self, String> {
        match (text.to_lowercase().as_str(), text.parse::<Timestamp>()) {
            ("trim_horizon", _) => Ok(Self::TrimHorizon),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok(time)) => Ok(Self::At(time.into())),
            _ => Err(format!(
                "cannot be {text:?}; write \"trim_horizon\", \"latest\", a time with its offset such as \
                 \"2026-01-31T12:00:00Z\", or {{ kcl = \"table\" }}"
            )),
        }
    }

    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let Some(table) = value.as_table() else { return Self::read_single(value) };
        let name = table
            .get("kcl")
            .filter(|_| table.len() == 1)
            .ok_or("as a table takes one key: { kcl = \"table\" }")?;
        String::read(name.get_ref()).map(Self::Kcl)
    }
}

/// For a command-line argument, which cannot name a KCL table.
#[cfg(feature = "cli")]
pub(super) fn parse_position(text: &str) -> Result<StartingPosition, &'static str> {
    StartingPosition::parse(text)
        .map_err(|_| "write trim_horizon, latest, or a time such as 2026-01-31T12:00:00Z")
}
