//! `new`, which generates a worker project.

use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, File, include_dir};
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
    /// The folder to create. Its name also names the package and its queue, stream or table
    name: PathBuf,
    /// Consume a Kinesis stream instead of an SQS queue
    #[arg(long, group = "source")]
    stream: bool,
    /// Consume the changes to a DynamoDB table
    #[arg(long, group = "source")]
    table: bool,
    /// Consume a RabbitMQ queue
    #[arg(long, group = "source")]
    rabbitmq: bool,
    /// Consume an ActiveMQ queue
    #[arg(long, group = "source")]
    activemq: bool,
}

impl NewArgs {
    fn variant(&self) -> &'static ProjectVariant {
        let flags = [
            (self.stream, &STREAM),
            (self.table, &TABLE),
            (self.rabbitmq, &RABBITMQ),
            (self.activemq, &ACTIVEMQ),
        ];
        flags.into_iter().find(|(is_given, _)| *is_given).map_or(&QUEUE, |(_, variant)| variant)
    }
}

/// What differs between the projects for each kind of source.
struct ProjectVariant {
    /// A template's line that starts with `@MARKER` is only for the variants that list that marker.
    markers: &'static [&'static str],
    features: &'static [&'static str],
    server: &'static str,
    send_flags: &'static str,
}

/// A marker is padded to this width, so that the lines after it keep their indentation.
const MARKER_WIDTH: usize = "@rabbitmq ".len();

static QUEUE: ProjectVariant = ProjectVariant {
    markers: &["queue", "aws", "messages", "queued"],
    features: &["classify"],
    server: "LocalStack",
    send_flags: "",
};
static STREAM: ProjectVariant = ProjectVariant {
    markers: &["stream", "aws", "messages", "sharded"],
    features: &["classify", "kinesis"],
    server: "LocalStack",
    send_flags: "--stream ",
};
static TABLE: ProjectVariant = ProjectVariant {
    markers: &["table", "aws", "sharded"],
    features: &["classify", "dynamodb-streams"],
    server: "LocalStack",
    send_flags: "--table ",
};
static RABBITMQ: ProjectVariant = ProjectVariant {
    markers: &["rabbitmq", "broker", "messages", "queued"],
    features: &["classify", "rabbitmq"],
    server: "RabbitMQ",
    send_flags: "--config worker.toml ",
};
static ACTIVEMQ: ProjectVariant = ProjectVariant {
    markers: &["activemq", "broker", "messages", "queued"],
    features: &["classify", "activemq"],
    server: "ActiveMQ",
    send_flags: "--config worker.toml ",
};

impl ProjectVariant {
    fn fill(&self, template: &str, name: &str) -> String {
        let lines: String = template.split_inclusive('\n').filter_map(|line| self.own_part(line)).collect();
        lines
            .replace("__FEATURES__", &format!("{:?}", self.features))
            .replace("__SERVER__", self.server)
            .replace("__SEND_FLAGS__", self.send_flags)
            .replace("__NAME__", name)
    }

    /// The line without its marker, or `None` if it is for other variants.
    fn own_part<'a>(&self, line: &'a str) -> Option<&'a str> {
        if !line.starts_with('@') {
            return Some(line);
        }
        let (marker, rest) = line.split_at_checked(MARKER_WIDTH)?;
        self.markers.contains(&marker[1..].trim_end()).then_some(rest)
    }
}

pub(super) fn run(arguments: &NewArgs, out: Output) -> CommandResult {
    let folder = &arguments.name;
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

    for file in files(&TEMPLATE) {
        let path = file.path().to_string_lossy();
        let path = path
            .replace(".tmpl", "")
            .replace("gitignore", ".gitignore")
            .replace("dockerignore", ".dockerignore");
        let template = String::from_utf8_lossy(file.contents());
        write(&folder.join(path), arguments.variant().fill(&template, name))?;
    }
    let vendor = folder.join("vendor/pollwright");
    for file in files(&SOURCE) {
        let is_of_command = file.path().starts_with("bin") || file.path().starts_with("cli");
        if !is_of_command {
            write(&vendor.join("src").join(file.path()), file.contents())?;
        }
    }
    write(&vendor.join("Cargo.toml"), library_manifest()?)?;
    write(&vendor.join("LICENSE-MIT"), LICENCE)?;
    out.say(
        &json!({ "folder": folder }),
        format!("created {}; its README says what to run next", folder.display()),
    )?;
    Ok(true)
}

fn files(folder: &'static Dir<'_>) -> Vec<&'static File<'static>> {
    let of_entry = |entry: &'static DirEntry<'_>| match entry {
        DirEntry::Dir(folder) => files(folder),
        DirEntry::File(file) => vec![file],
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
