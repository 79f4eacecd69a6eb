//! `import`

use std::path::PathBuf;

use serde_json::json;

use super::output::{inert, print};
use super::{Outcome, Output, mistake, read_text};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The output of `aws lambda get-event-source-mapping` or `list-event-source-mappings`
    #[arg(default_value = "/dev/stdin")]
    file: PathBuf,
    /// The function's command, as in: -- python -m awslambdaric app.handler
    #[arg(last = true, default_value = "./bootstrap")]
    command: Vec<String>,
}

pub(super) fn run(Arguments { file, command }: &Arguments, out: Output) -> Outcome {
    let text = read_text(if file == "-" { "/dev/stdin".as_ref() } else { file })?;
    let json = serde_json::from_str(&text)
        .map_err(|error| mistake(format!("{} is not JSON: {error}", file.display())))?;
    let imported = crate::lambda::import::import(&json, command)
        .map_err(|problem| mistake(format!("{}: {problem}", file.display())))?;
    if out.json {
        out.say(&json!({ "settings": imported.toml, "notes": imported.notes }), "")?;
    } else {
        imported.notes.iter().for_each(|note| eprintln!("note: {}", inert(note)));
        print(imported.toml.trim_end())?;
    }
    Ok(imported.skipped == 0 && !imported.toml.is_empty())
}
