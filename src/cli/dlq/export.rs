//! `dlq export`

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::pass::{PassPlan, pass};
use super::{DlqMessage, DlqReader, DlqSelection, exported};
use crate::cli::output::inert_json;
use crate::cli::{CommandResult, Output, config_error};

pub(super) async fn run(
    selection: &DlqSelection,
    reader: &mut DlqReader<'_>,
    path: Option<&Path>,
    delete: bool,
    out: Output,
) -> CommandResult {
    let create = |path: &Path| {
        ExportFile::create(path, delete).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => config_error(format!(
                "{} exists, and may hold the only copy of some dead letters, so nothing was read; name a new file",
                path.display()
            )),
            _ => config_error(format!("cannot create {}: {error}", path.display())),
        })
    };
    let mut file = path.map(create).transpose()?;
    let mut unreadable = 0;
    let write = async |letters: &[DlqMessage]| {
        let lines: String =
            letters.iter().map(|letter| inert_json(exported::write(letter).to_string()) + "\n").collect();
        match (&mut file, path) {
            (Some(file), Some(path)) => file.append(&lines).map_err(|error| {
                format!(
                    "cannot write {}: {error}; the dead letters that are not in it were not deleted",
                    path.display()
                )
            })?,
            _ => io::stdout().write_all(lines.as_bytes())?,
        }
        unreadable += letters.iter().filter(|letter| letter.original.is_err()).count();
        Ok(letters.iter().map(|letter| delete && letter.original.is_ok()).collect())
    };
    let passed = pass(selection, reader, PassPlan { deletes: delete, ..PassPlan::reading() }, write).await;
    if let Some(path) = path.filter(|_| passed.is_err() && file.is_some_and(|file| file.length == 0)) {
        // It would only stand in the way of the next try.
        let _ = std::fs::remove_file(path);
    }
    let tally = passed?;
    if path.is_some() {
        let summary = json!({ "exported": tally.chosen, "deleted": tally.deleted, "unreadable": unreadable });
        out.sum_up(
            &summary,
            format!("{} exported, {} deleted, {unreadable} unreadable", tally.chosen, tally.deleted),
        )?;
    }
    Ok(unreadable == 0 && tally.is_complete)
}

/// A new file that holds only whole lines.
struct ExportFile {
    file: File,
    length: u64,
    /// Whether it is about to be the only copy, and so must outlast a power cut.
    is_durable: bool,
}

impl ExportFile {
    fn create(path: &Path, is_durable: bool) -> io::Result<Self> {
        let file = File::create_new(path)?;
        if is_durable && let Some(folder) = std::path::absolute(path)?.parent() {
            // The file's name is stored with its folder. Not every system can sync one.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(Self { file, length: 0, is_durable })
    }

    fn append(&mut self, lines: &str) -> io::Result<()> {
        let mut written = self.file.write_all(lines.as_bytes());
        if self.is_durable {
            written = written.and_then(|()| self.file.sync_data());
        }
        match written {
            Ok(()) => self.length += lines.len() as u64,
            // Half a line would make `import` refuse the file.
            Err(_) => _ = self.file.set_len(self.length),
        }
        written
    }
}
