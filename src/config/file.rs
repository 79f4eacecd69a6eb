//! The settings file.

use std::path::Path;

use toml::Spanned;
use toml::de::DeValue;

use super::app;
use super::document::{parse, read_text};
use super::location::LineIndex;
use super::table::MisplacedKeys;
use super::{SINK_KEYS, SharedSettings, SinkKeyReader, SourceDefaults, TableReader, WorkerSettings};
use crate::record::Error;

/// How a `[[mapping]]` table describes one type of source. `S` holds the source's own settings.
#[derive(Clone)]
pub(crate) struct SourceSyntax<S> {
    /// The key that chooses this source, and gives its address.
    pub key: &'static str,
    /// What error messages call one source of this type.
    pub noun: &'static str,
    /// The keys that only this source has.
    pub own_keys: &'static [&'static str],
    pub defaults: SourceDefaults,
    /// The source's settings with no key set, for the commands that have no mapping.
    #[cfg(feature = "cli")]
    pub unconfigured: fn() -> S,
    pub read: fn(&mut TableReader<'_>) -> Result<S, Error>,
}

impl<S> SourceSyntax<S> {
    fn all_keys(&self) -> Vec<&'static str> {
        [&[self.key], self.own_keys].concat()
    }

    /// The keys that choose a source, as an error message lists them.
    pub fn choices(sources: &[Self]) -> String {
        let keys: Vec<_> = sources.iter().map(|source| format!("`{}`", source.key)).collect();
        keys.join(" or ")
    }
}

/// A `[[mapping]]` table.
pub(crate) struct FileMapping<S> {
    pub shared: SharedSettings,
    pub source: S,
    /// The name of a registered handler. Empty if the mapping has a `command` or a `sink`.
    pub handler: String,
}

/// Applies the file's top-level keys to `worker`, and returns its mappings.
pub(crate) fn read_file<S>(
    path: &Path,
    worker: &mut WorkerSettings,
    sources: &[SourceSyntax<S>],
    read_sink: SinkKeyReader,
) -> Result<Vec<FileMapping<S>>, Error> {
    let source_keys = sources.iter().flat_map(SourceSyntax::all_keys).collect();
    read_tables(path, worker, source_keys, |lines, table| read_mapping(lines, table, sources, read_sink))
}

/// Applies the file's top-level keys to `worker`. Its mappings may name sources that this program lacks.
pub(crate) fn read_top_level(path: &Path, worker: &mut WorkerSettings) -> Result<(), Error> {
    read_tables(path, worker, Vec::new(), |_, _| Ok(())).map(drop)
}

fn read_tables<T>(
    path: &Path,
    worker: &mut WorkerSettings,
    source_keys: Vec<&'static str>,
    read_mapping: impl Fn(&LineIndex, &Spanned<DeValue<'_>>) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let (text, lines) = read_text(path)?;
    let root = parse(&text, &lines)?;
    let mut top = TableReader::new(&lines, root.get_ref(), 0);
    worker.read_keys(&mut top)?;
    top.inner_table(app::KEY, app::NOT_A_TABLE)?;
    let mappings = top.take("mapping");
    let keys = [&["handler"], SINK_KEYS, SharedSettings::KEYS, &source_keys].concat();
    let advice = "belongs under a [[mapping]] line; move it there".into();
    worker.location = top.finish(&[MisplacedKeys { keys, advice }])?;

    match mappings.map(Spanned::get_ref) {
        None => Ok(Vec::new()),
        Some(DeValue::Array(tables)) => tables.iter().map(|table| read_mapping(&lines, table)).collect(),
        Some(_) => {
            Err(worker.location.config_error("mapping", "write [[mapping]], with two brackets on each side"))
        }
    }
}

fn read_mapping<S>(
    lines: &LineIndex,
    value: &Spanned<DeValue<'_>>,
    sources: &[SourceSyntax<S>],
    read_sink: SinkKeyReader,
) -> Result<FileMapping<S>, Error> {
    let offset = value.span().start;
    let Some(entries) = value.get_ref().as_table() else {
        let message = "a mapping is a table; start it with a [[mapping]] line";
        return Err(lines.location(offset).config_error("", message));
    };
    let named = sources.iter().rfind(|source| entries.contains_key(source.key));
    // A mapping with no source is still read, because a misspelt key is the more useful error.
    let syntax = named.unwrap_or(&sources[0]);

    let mut table = TableReader::new(lines, entries, offset);
    let mut handler = String::new();
    table.set("handler", &mut handler)?;
    let mut shared = SharedSettings::new(String::new(), syntax.defaults);
    let source = (syntax.read)(&mut table)?;
    match table.address.take() {
        Some(address) => shared.address = address,
        None => table.set(syntax.key, &mut shared.address)?,
    }
    shared.read_keys(&mut table)?;
    read_sink(&mut table, &mut shared)?;

    if named.is_none() {
        table.known.extend(sources[1..].iter().map(|other| other.key));
    }
    shared.location = table.finish(&misplaced_in_mapping(named, sources))?;
    check_handler_keys(&shared)?;
    if named.is_none() {
        let choices = SourceSyntax::choices(sources);
        let message = format!("this mapping has no {choices}; add one, with a name or ARN");
        return Err(shared.location.config_error("", message));
    }
    Ok(FileMapping { shared, source, handler })
}

/// The top-level keys, and each source's. A mapping's own source has already taken its keys.
fn misplaced_in_mapping<S>(
    named: Option<&SourceSyntax<S>>,
    sources: &[SourceSyntax<S>],
) -> Vec<MisplacedKeys> {
    let top_level = MisplacedKeys {
        keys: WorkerSettings::KEYS.into(),
        advice: "is a top-level key; move it above the first [[mapping]]".into(),
    };
    let of_sources = |key| {
        let owners: Vec<_> = sources.iter().filter(|source| source.all_keys().contains(&key)).collect();
        let nouns = owners.iter().map(|owner| format!("{}s", owner.noun)).collect::<Vec<_>>().join(" and ");
        let advice = match named {
            Some(own) => format!("is for {nouns}, and this mapping reads a {}; remove it", own.noun),
            None => format!("is for {nouns}; add a `{}`, or remove it", owners[0].key),
        };
        MisplacedKeys { keys: vec![key], advice }
    };
    std::iter::once(top_level)
        .chain(sources.iter().flat_map(SourceSyntax::all_keys).map(of_sources))
        .collect()
}

/// A mapping has a `handler`, or else a `command`, a `sink` or both, and the keys that go with those.
fn check_handler_keys(mapping: &SharedSettings) -> Result<(), Error> {
    let is_set = |key: &str| mapping.location.key_lines.contains_key(key);
    let refuse = |key: &str, message: &str| Err(mapping.location.config_error(key, message));
    let has_sink = mapping.sink.is_some();
    if let Some(key) = SINK_KEYS.iter().find(|key| !has_sink && is_set(key)) {
        return refuse(key, &format!("`{key}` goes with a `sink`, and this mapping has none"));
    }
    match (is_set("handler"), mapping.has_command(), has_sink) {
        (false, true, _) => Ok(()),
        (false, false, false) => refuse(
            "",
            "this mapping has no `handler` or `command`; add the name of a registered handler, or for \
             `pollwright run` a `command` or a `sink`",
        ),
        (true, _, true) => refuse("sink", "a mapping takes a `handler` or a `sink`; remove one"),
        (true, true, _) => refuse("command", "a mapping takes a `handler` or a `command`; remove one"),
        (_, false, _) => match ["env", "cwd", "shared_tmp"].into_iter().find(|key| is_set(key)) {
            Some(key) => refuse(key, &format!("`{key}` is for a `command`, and this mapping has none")),
            None => Ok(()),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::check::within;
    use crate::config::{Backoff, refuse_sink_keys, settings};

    settings! {
        struct AmqpSettings {}

        keys, with builder methods in broker_methods! {
            prefetch: u32 = 20,
                fn(messages: u32) => messages,
                check within(1..=100);
        }
    }

    #[derive(Default)]
    struct BrokerBuilder {
        source: AmqpSettings,
    }

    impl BrokerBuilder {
        broker_methods!(source);
    }

    const BROKER: SourceSyntax<Option<AmqpSettings>> = SourceSyntax {
        key: "amqp",
        noun: "broker",
        own_keys: AmqpSettings::KEYS,
        defaults: SourceDefaults {
            batch_size: 7,
            backoff: Backoff { initial: Duration::from_secs(2), max: Duration::from_secs(3) },
            ..SourceDefaults::USUAL
        },
        read: |table| {
            let mut broker = AmqpSettings::default();
            broker.read_keys(table)?;
            Ok(Some(broker))
        },
        #[cfg(feature = "cli")]
        unconfigured: || None,
    };

    const PIPE: SourceSyntax<Option<AmqpSettings>> = SourceSyntax {
        key: "fifo",
        noun: "pipe",
        own_keys: &[],
        defaults: SourceDefaults::USUAL,
        read: |_| Ok(None),
        #[cfg(feature = "cli")]
        unconfigured: || None,
    };

    fn read(keys: &str) -> Result<FileMapping<Option<AmqpSettings>>, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("[[mapping]]\nhandler = 'ship'\n{keys}")).unwrap();
        Ok(read_file(file.path(), &mut WorkerSettings::default(), &[PIPE, BROKER], refuse_sink_keys)?
            .remove(0))
    }

    #[test]
    fn a_registered_source_brings_its_own_keys_and_defaults() {
        let mapping = read("amqp = 'orders'\nprefetch = 5").unwrap();
        assert_eq!(mapping.shared.name(), "orders");
        assert_eq!(mapping.shared.batch_size(), 7);
        assert_eq!(mapping.shared.backoff, BROKER.defaults.backoff);
        assert_eq!(mapping.source.unwrap().prefetch, 5);
    }

    #[test]
    fn one_declaration_checks_the_file_and_the_builder() {
        let from_file = read("amqp = 'orders'\nprefetch = 101").unwrap().source.unwrap();
        let from_code = BrokerBuilder::default().prefetch(101).source;
        for broker in [from_file, from_code] {
            assert_eq!(
                broker.check_keys().unwrap_err().message,
                "`prefetch` is 101; use a value from 1 to 100"
            );
        }
    }

    #[test]
    fn errors_name_the_registered_sources() {
        for (keys, ending) in [
            ("", ":1: this mapping has no `fifo` or `amqp`; add one, with a name or ARN"),
            ("amqb = 'orders'", ":3: unknown key `amqb`; did you mean `amqp`?"),
            (
                "fifo = 'a'\nprefetch = 5",
                ":4: `prefetch` is for brokers, and this mapping reads a pipe; remove it",
            ),
        ] {
            let message = read(keys).err().unwrap().to_string();
            assert!(message.ends_with(ending), "{message}");
        }
    }
}
