//! The settings file.

use std::io::Read;
use std::path::Path;

use bytesize::ByteSize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::function::Private;
use super::value::Value;
use super::{
    FunctionSettings, Location, MappingSettings, QueueSettings, SourceSettings, StreamSettings,
    WorkerSettings, nearest,
};
use crate::record::Error;

const MAX_FILE_SIZE: u64 = 1 << 20;

/// A `[[mapping]]` table: its settings, and the name of the handler that it binds.
pub(crate) struct FileMapping {
    pub settings: MappingSettings,
    pub handler: String,
}

/// Applies the file's top-level keys to `worker`, and returns its mappings.
pub(crate) fn read_file(path: &Path, worker: &mut WorkerSettings) -> Result<Vec<FileMapping>, Error> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::Settings(format!("cannot read the settings file {name}: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(Error::Settings(format!("{name} is over 1 MiB, the limit for a settings file")));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let file = File { name, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() };
    let root = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        file.origin(offset)
            .config_error("", format!("not valid TOML: {}, {}", error.message(), place(&text, offset)))
    })?;

    let mut top = file.table(root.get_ref(), 0);
    top.set("shutdown_grace", &mut worker.shutdown_grace)?;
    top.set_bytes("max_buffer", &mut worker.max_buffer)?;
    top.set("listen", &mut worker.listen)?;
    top.set("scale_in_protection", &mut worker.scale_in_protection)?;
    top.set("emf_namespace", &mut worker.emf_namespace)?;
    let mappings = top.take("mapping");
    let mapping_keys = [file.keys_of(false), file.keys_of(true)].concat();
    worker.origin = top.finish(&[(&mapping_keys, "belongs under a [[mapping]] line; move it there")])?;

    match mappings.map(Spanned::get_ref) {
        None => Ok(Vec::new()),
        Some(DeValue::Array(tables)) => tables.iter().map(|table| file.mapping(table)).collect(),
        Some(_) => {
            Err(worker.origin.config_error("mapping", "write [[mapping]], with two brackets on each side"))
        }
    }
}

/// Shows where on its line a syntax error is.
fn place(text: &str, offset: usize) -> String {
    let start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default().trim();
    // Such as a no-break space pasted from a web page.
    let is_invisible = |c: char| c.is_control() || (c.is_whitespace() && c != ' ');
    // Any line of a file that does not parse could be part of a function's arguments or `env`.
    if text.contains("command") {
        let column = text[start..offset].chars().count() + 1;
        let invisible = line.chars().find(|&c| is_invisible(c) && c != '\t');
        let hint = invisible.map(|c| format!("; the line has a `{}`", c.escape_default()));
        return format!("at column {column}{}", hint.unwrap_or_default());
    }
    let shown = |c: char| if is_invisible(c) { c.escape_default().to_string() } else { c.into() };
    format!("in `{}`", line[..line.floor_char_boundary(80)].chars().map(shown).collect::<String>())
}

struct File {
    name: String,
    line_ends: Vec<usize>,
}

impl File {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn origin(&self, offset: usize) -> Location {
        Location { file: Some(self.name.clone()), line: self.line(offset), ..Location::default() }
    }

    fn table<'a>(&'a self, entries: &'a DeTable<'a>, offset: usize) -> Table<'a> {
        Table { file: self, entries, known: Vec::new(), origin: self.origin(offset) }
    }

    fn mapping(&self, value: &Spanned<DeValue<'_>>) -> Result<FileMapping, Error> {
        let offset = value.span().start;
        let not_a_table =
            || self.origin(offset).config_error("", "a mapping is a table; start it with a [[mapping]] line");
        let mut table = self.table(value.get_ref().as_table().ok_or_else(not_a_table)?, offset);
        let is_stream = table.entries.contains_key("stream");
        let has_source = is_stream || table.entries.contains_key("queue");
        let mut mapping = table.read_mapping(is_stream)?;
        let other_kind = match (has_source, is_stream) {
            (true, true) => "is for queues, and this mapping reads a stream; remove it",
            (true, false) => "is for streams, and this mapping reads a queue; remove it",
            (false, _) => "is for streams; add a `stream`, or remove it",
        };
        // So that a misspelt `stream` gets its suggestion.
        table.known.extend((!has_source).then_some("stream"));
        let origin = table.finish(&[
            (
                &["shutdown_grace", "max_buffer", "listen", "scale_in_protection", "emf_namespace"],
                "is a top-level key; move it above the first [[mapping]]",
            ),
            (&self.keys_of(!is_stream), other_kind),
        ])?;
        match (origin.key_lines.contains_key("handler"), mapping.settings.has_command()) {
            (false, false) => {
                return Err(origin.config_error(
                    "",
                    "this mapping has no `handler` or `command`; add the name of a registered handler",
                ));
            }
            (true, true) => {
                return Err(
                    origin.config_error("command", "a mapping takes a `handler` or a `command`; remove one")
                );
            }
            _ => {}
        }
        let process_keys = ["env", "cwd", "shared_tmp"];
        if !mapping.settings.has_command()
            && let Some(key) = process_keys.into_iter().find(|&key| origin.key_lines.contains_key(key))
        {
            return Err(
                origin.config_error(key, format!("`{key}` is for a `command`, and this mapping has none"))
            );
        }
        if !has_source {
            return Err(origin
                .config_error("", "this mapping has no `queue` or `stream`; add one, with a name or ARN"));
        }
        mapping.settings.origin = origin;
        Ok(mapping)
    }

    /// The keys that a kind of mapping takes, found by reading an empty one.
    fn keys_of(&self, is_stream: bool) -> Vec<&'static str> {
        let nothing = DeTable::new();
        let mut table = self.table(&nothing, 0);
        let _ = table.read_mapping(is_stream);
        table.known
    }
}

/// A table being read. It remembers the keys asked for, so that any other can be reported.
struct Table<'a> {
    file: &'a File,
    entries: &'a DeTable<'a>,
    known: Vec<&'static str>,
    origin: Location,
}

impl<'a> Table<'a> {
    fn read_mapping(&mut self, is_stream: bool) -> Result<FileMapping, Error> {
        let (mut handler, mut address) = (String::new(), String::new());
        self.set("handler", &mut handler)?;
        self.set(if is_stream { "stream" } else { "queue" }, &mut address)?;
        let source = if is_stream { self.read_stream()? } else { self.read_queue()? };
        let mut settings = MappingSettings::new(address, source);
        settings.function = self.read_function()?;
        self.set("name", &mut settings.name)?;
        self.set("enabled", &mut settings.enabled)?;
        self.set("concurrency", &mut settings.concurrency)?;
        self.set("batch_size", &mut settings.batch_size)?;
        self.set("batching_window", &mut settings.batching_window)?;
        self.set_bytes("batch_bytes", &mut settings.batch_bytes)?;
        self.set("handler_timeout", &mut settings.handler_timeout)?;
        self.set_backoff(&mut settings)?;
        self.set("dead_letter", &mut settings.dead_letter)?;
        self.set("max_attempts", &mut settings.max_attempts)?;
        self.set("on_exhausted", &mut settings.on_exhausted)?;
        self.set("rate_limit", &mut settings.rate_limit)?;
        self.set("breaker", &mut settings.breaker)?;
        self.set("filters", &mut settings.filters)?;
        self.set("unwrap", &mut settings.unwrap)?;
        self.set("payload_bucket", &mut settings.payload_bucket)?;
        Ok(FileMapping { settings, handler })
    }

    fn read_function(&mut self) -> Result<FunctionSettings, Error> {
        let base = Path::new(&self.file.name).parent().unwrap_or(Path::new("")).into();
        let mut function = FunctionSettings { base, ..FunctionSettings::default() };
        self.set("command", &mut function.command)?;
        self.set("function", &mut function.address)?;
        self.set("cwd", &mut function.cwd)?;
        self.set("shared_tmp", &mut function.shared_tmp)?;
        self.set("report_batch_item_failures", &mut function.report_batch_item_failures)?;
        let Some(env) = self.take("env") else { return Ok(function) };
        let not_a_table = || self.origin.config_error("env", "write `env` as { NAME = \"value\" }");
        for (name, value) in env.get_ref().as_table().ok_or_else(not_a_table)? {
            let (line, name) = (self.file.line(name.span().start), name.get_ref());
            if name.is_empty() || name.contains(|c: char| c == '=' || c.is_control() || c.is_whitespace()) {
                return Err(self
                    .origin
                    .config_error_at(line, "a name in `env` is empty, or has a space or `=`"));
            }
            let value = Private::read(value.get_ref())
                .map_err(|problem| self.origin.config_error_at(line, format!("`env.{name}` {problem}")))?;
            self.origin.key_lines.insert(format!("env.{name}"), line);
            function.env.insert(name.to_string(), value);
        }
        Ok(function)
    }

    fn read_queue(&mut self) -> Result<SourceSettings, Error> {
        let mut queue = QueueSettings::default();
        self.set("visibility_timeout", &mut queue.visibility_timeout)?;
        self.set("native_redrive", &mut queue.native_redrive)?;
        self.set("batch_group_deletes", &mut queue.batch_group_deletes)?;
        self.set("delete_payloads", &mut queue.delete_payloads)?;
        Ok(SourceSettings::Queue(queue))
    }

    fn read_stream(&mut self) -> Result<SourceSettings, Error> {
        let mut stream = StreamSettings::default();
        self.set("consumer", &mut stream.consumer)?;
        self.set("starting_position", &mut stream.starting_position)?;
        self.set("lease_table", &mut stream.lease_table)?;
        self.set("parallelism", &mut stream.parallelism)?;
        self.set("fan_out", &mut stream.fan_out)?;
        self.set("bisect", &mut stream.bisect)?;
        self.set("max_record_age", &mut stream.max_record_age)?;
        self.set("tumbling_window", &mut stream.tumbling_window)?;
        Ok(SourceSettings::Stream(stream))
    }

    fn take(&mut self, key: &'static str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.known.push(key);
        let (written, value) = self.entries.get_key_value(key)?;
        self.origin.key_lines.insert(key.into(), self.file.line(written.span().start));
        Some(value)
    }

    fn set<T: Value>(&mut self, key: &'static str, setting: &mut T) -> Result<(), Error> {
        if let Some(value) = self.take(key) {
            *setting = T::read(value.get_ref())
                .map_err(|problem| self.origin.config_error(key, format!("`{key}` {problem}")))?;
        }
        Ok(())
    }

    fn set_bytes(&mut self, key: &'static str, setting: &mut usize) -> Result<(), Error> {
        let mut size = ByteSize(*setting as u64);
        self.set(key, &mut size)?;
        *setting = usize::try_from(size.as_u64()).unwrap_or(usize::MAX);
        Ok(())
    }

    fn set_backoff(&mut self, mapping: &mut MappingSettings) -> Result<(), Error> {
        let Some(value) = self.take("backoff") else { return Ok(()) };
        if let SourceSettings::Queue(queue) = &mut mapping.source
            && value.get_ref().as_str() == Some("visibility_timeout")
        {
            queue.retry_after_visibility_timeout = true;
            return Ok(());
        }
        let backoff = &mut mapping.backoff;
        let advice = "write `backoff` as { initial = \"10s\", max = \"15m\" }, or for a queue as \"visibility_timeout\"";
        let not_a_table = || self.origin.config_error("backoff", advice);
        let mut table =
            self.file.table(value.get_ref().as_table().ok_or_else(not_a_table)?, value.span().start);
        let (mut initial, mut max) = (None, None);
        table.set("initial", &mut initial)?;
        table.set("max", &mut max)?;
        // A lone `initial` or `max` takes the other's default along, rather than clash with it.
        backoff.initial = initial.unwrap_or(backoff.initial.min(max.unwrap_or(backoff.max)));
        backoff.max = max.unwrap_or(backoff.max.max(backoff.initial));
        let lines = table.finish(&[])?.key_lines;
        self.origin.key_lines.extend(lines.into_iter().map(|(key, line)| (format!("backoff.{key}"), line)));
        Ok(())
    }

    /// Refuses the first key that was never asked for. `misplaced` has keys known elsewhere, with advice.
    fn finish(self, misplaced: &[(&[&str], &str)]) -> Result<Location, Error> {
        let unknown = self.entries.keys().filter(|key| !self.known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(self.origin) };
        let (line, key) = (self.file.line(key.span().start), key.get_ref().as_ref());
        let message = if let Some((_, advice)) = misplaced.iter().find(|(keys, _)| keys.contains(&key)) {
            format!("`{key}` {advice}")
        } else {
            format!("unknown key `{}`; {}", key.escape_debug(), nearest(key, self.known))
        };
        Err(self.origin.config_error_at(line, message))
    }
}
