//! `new`

use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};
use serde_json::json;

use super::{CommandResult, Output, config_error};

static TEMPLATE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates/project");
/// The crate is not published, so a project gets a copy of the source that made it. That resolves
/// offline, wherever this command came from, and inside a Docker build.
static SOURCE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");
const MANIFEST: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
const LICENCE: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE-MIT"));

#[derive(clap::Args)]
pub(super) struct NewArgs {
    /// The folder to create. Its name also names the package and its queue or stream
    name: PathBuf,
    /// Consume a Kinesis stream instead of a queue
    #[arg(long)]
    stream: bool,
}

pub(super) fn run(NewArgs { name: folder, stream }: &NewArgs, out: Output) -> CommandResult {
    // These characters mean nothing special in any template, and suit a package, a queue and a stream.
    let is_plain = |name: &&str| {
        name.len() <= 60
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let name = folder
        .file_name()
        .and_then(|name| name.to_str())
        .filter(is_plain)
        .filter(|&name| name != "pollwright");
    let name = name.ok_or_else(|| {
        config_error(format!(
            "{folder:?} cannot name a project; use a letter, then up to 59 letters, digits, `-` and `_`"
        ))
    })?;
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(config_error(format!("{} exists and is not empty", folder.display())).into());
    }

    for (path, content) in files(&TEMPLATE) {
        let path = path
            .replace(".tmpl", "")
            .replace("gitignore", ".gitignore")
            .replace("dockerignore", ".dockerignore");
        let content = lines_for_source(content, *stream)
            .replace("__IS_STREAM__", &stream.to_string())
            .replace("__STREAM_FLAG__", if *stream { "--stream " } else { "" })
            .replace("__NAME__", name);
        write(&folder.join(path), content)?;
    }
    let vendor = folder.join("vendor/pollwright");
    for (path, content) in
        files(&SOURCE).into_iter().filter(|(path, _)| !path.starts_with("bin") && !path.starts_with("cli"))
    {
        write(&vendor.join("src").join(path), content)?;
    }
    write(&vendor.join("Cargo.toml"), library_manifest()?)?;
    write(&vendor.join("LICENSE-MIT"), LICENCE)?;
    out.say(
        &json!({ "folder": folder }),
        format!("created {}; its README says what to run next", folder.display()),
    )?;
    Ok(true)
}

/// A template's line that starts with one of these markers is only for that kind of source.
fn lines_for_source(template: &str, is_stream: bool) -> String {
    let (wanted, unwanted) = if is_stream { ("@stream ", "@queue  ") } else { ("@queue  ", "@stream ") };
    template
        .split_inclusive('\n')
        .filter(|line| !line.starts_with(unwanted))
        .map(|line| line.strip_prefix(wanted).unwrap_or(line))
        .collect()
}

fn files(folder: &'static Dir<'_>) -> Vec<(String, &'static str)> {
    let of_entry = |entry: &'static DirEntry<'_>| match entry {
        DirEntry::Dir(folder) => files(folder),
        DirEntry::File(file) => vec![(
            file.path().display().to_string(),
            std::str::from_utf8(file.contents()).unwrap_or_default(),
        )],
    };
    folder.entries().iter().flat_map(of_entry).collect()
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<(), String> {
    let written =
        path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, content));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// This crate's manifest, without the parts whose files are not copied.
fn library_manifest() -> Result<String, toml::de::Error> {
    let mut manifest: toml::Table = MANIFEST.parse()?;
    manifest
        .retain(|key, _| !["bin", "bench", "example", "test", "dev-dependencies", "profile"].contains(&key));
    for (table, key) in [("workspace", "members"), ("workspace", "default-members"), ("package", "readme")] {
        manifest.get_mut(table).and_then(|table| table.as_table_mut()?.remove(key));
    }
    Ok(manifest.to_string())
}
