//! A source of your own: a folder of files, which any number of workers on one machine can share.
//!
//! ```text
//! new/NAME[@KEY]     a message. Names sort in the order of delivery. Write it elsewhere, and rename it here
//! cur/OWNER/NAME     the same, claimed by a consumer, which lives for as long as it locks cur/OWNER.lock
//! meta/NAME          its text attributes as JSON, if it has any
//! ```
//!
//! A consumer has a thread of its own and this one has no leases to renew, so brief blocking calls are fine.
//! Each receive lists the whole of `new`, which suits a backlog of thousands of files and not of millions.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pollwright::async_trait;
use pollwright::source::{
    Consumer, ConsumerConfig, Inbox, KeyError, Message, Settlement, SourceDepth, SourceError,
};

/// The settings: `spool = { folder = "jobs" }`.
#[derive(Debug, serde::Deserialize)]
pub struct Spool {
    /// The folder, which `dev up` creates.
    pub folder: PathBuf,
}

#[async_trait]
impl ConsumerConfig for Spool {
    const KEY: &'static str = "spool";
    type Consumer = SpoolConsumer;

    fn address(&self) -> String {
        self.folder.display().to_string()
    }

    async fn open(&self) -> Result<SpoolConsumer, SourceError> {
        let _turn = take_turn(&self.folder).map_err(|error| format!("{error}; `dev up` creates a spool"))?;
        let claims = self.folder.join("cur").join(unique_name());
        let life = File::create_new(claims.with_extension("lock"))?;
        life.lock()?;
        fs::create_dir(&claims)?;
        Ok(SpoolConsumer { folder: self.folder.clone(), claims, _life: life })
    }

    fn validate(&self) -> Result<(), KeyError> {
        let is_empty = self.folder.as_os_str().is_empty();
        if is_empty {
            Err(KeyError::new("folder", "`folder` is empty; name the spool's folder"))
        } else {
            Ok(())
        }
    }

    fn with_address(&self, folder: &str) -> Option<Self> {
        Some(Self { folder: folder.into() })
    }

    async fn status(&self) -> Result<SourceDepth, SourceError> {
        let claimed = owners(&self.folder)?
            .iter()
            .map(|owner| names(owner).map_or(0, |names| names.len()))
            .sum::<usize>();
        Ok(SourceDepth::new(names(&self.folder.join("new"))?.len() as u64).with_in_flight(claimed as u64))
    }

    async fn provision(&self) -> Result<(), SourceError> {
        ["new", "cur", "meta", "tmp"]
            .iter()
            .try_for_each(|part| fs::create_dir_all(self.folder.join(part)))?;
        Ok(())
    }
}

/// An open [`Spool`].
#[derive(Debug)]
pub struct SpoolConsumer {
    folder: PathBuf,
    claims: PathBuf,
    /// The system unlocks it however the process ends.
    _life: File,
}

#[async_trait]
impl Consumer for SpoolConsumer {
    /// The file's name.
    type Receipt = String;

    async fn receive(&self, inbox: &mut Inbox<String>) -> Result<(), SourceError> {
        let _turn = take_turn(&self.folder)?;
        let mut busy_keys = self.recover_and_list_busy_keys()?;
        for name in names(&self.folder.join("new"))? {
            if inbox.room() == 0 {
                break;
            } else if key_of(&name).is_some_and(|key| busy_keys.contains(&key)) {
                continue;
            }
            match self.claim(&name) {
                Ok(message) => inbox.push(message, name),
                Err(error) => {
                    tracing::warn!(name, %error, "a file cannot be read, so it and its key wait");
                    busy_keys.extend(key_of(&name));
                }
            }
        }
        Ok(())
    }

    async fn settle(&self, name: &String, settlement: Settlement) -> Result<(), SourceError> {
        if settlement == Settlement::Ack {
            unless_gone(fs::remove_file(self.claims.join(name)))?;
            Ok(unless_gone(fs::remove_file(self.folder.join("meta").join(name)))?)
        } else {
            Ok(unless_gone(fs::rename(self.claims.join(name), self.folder.join("new").join(name)))?)
        }
    }

    async fn send(&self, message: &Message) -> Result<(), SourceError> {
        let key =
            message.ordering_key().map(|key| format!("@{}", utf8_percent_encode(key, NON_ALPHANUMERIC)));
        let name = unique_name() + &key.unwrap_or_default();
        let text = |(name, value): (_, &pollwright::Attribute)| Some((name, value.as_str()?.to_owned()));
        let attributes: Option<BTreeMap<&String, String>> = message.attributes().iter().map(text).collect();
        let attributes = attributes.filter(|_| name.len() <= 255);
        let attributes = attributes
            .ok_or_else(|| SourceError::fatal("a spool takes only short keys and text attributes"))?;
        if !attributes.is_empty() {
            self.store("meta", &name, &serde_json::to_vec(&attributes)?)?;
        }
        Ok(self.store("new", &name, message.body())?)
    }
}

impl SpoolConsumer {
    /// Returns dead consumers' files to `new`, and gives the keys that the other live ones hold.
    fn recover_and_list_busy_keys(&self) -> io::Result<HashSet<String>> {
        let mut busy_keys = HashSet::new();
        for owner in owners(&self.folder)?.into_iter().filter(|owner| *owner != self.claims) {
            match File::create(owner.with_extension("lock"))?.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    busy_keys.extend(names(&owner)?.iter().filter_map(|name| key_of(name)))
                }
                Err(TryLockError::Error(error)) => return Err(error),
                Ok(()) => {
                    for name in names(&owner)? {
                        fs::rename(owner.join(&name), self.folder.join("new").join(name))?;
                    }
                    fs::remove_file(owner.with_extension("lock")).and_then(|()| fs::remove_dir(&owner))?;
                }
            }
        }
        Ok(busy_keys)
    }

    /// The rename comes last, so that a failure claims nothing.
    fn claim(&self, name: &str) -> io::Result<Message> {
        let path = self.folder.join("new").join(name);
        let mut message = Message::from_body(fs::read(&path)?).with_id(name);
        let meta = unless_gone(fs::read(self.folder.join("meta").join(name)).map(Some))?;
        let attributes: BTreeMap<String, String> = serde_json::from_slice(meta.as_deref().unwrap_or(b"{}"))?;
        message = attributes
            .into_iter()
            .fold(message, |message, (name, text)| message.with_attribute(name, &*text));
        message = key_of(name).into_iter().fold(message, Message::with_ordering_key);
        fs::rename(path, self.claims.join(name)).map(|()| message)
    }

    /// The file appears whole, and is on disk on return.
    fn store(&self, part: &str, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.folder.join("tmp").join(name);
        File::create_new(&draft).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))?;
        fs::rename(draft, self.folder.join(part).join(name))?;
        File::open(self.folder.join(part))?.sync_all()
    }
}

/// Consumers claim one at a time, so that no two take the same key.
fn take_turn(folder: &Path) -> io::Result<File> {
    File::open(folder.join("cur")).and_then(|turn| turn.lock().map(|()| turn))
}

/// The names in a folder, in order.
fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    entries.collect::<io::Result<BTreeSet<_>>>().map(Vec::from_iter)
}

fn owners(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = names(&folder.join("cur"))?.into_iter().map(|name| folder.join("cur").join(name));
    Ok(paths.filter(|path| path.is_dir()).collect())
}

fn key_of(name: &str) -> Option<String> {
    Some(percent_decode_str(name.split_once('@')?.1).decode_utf8_lossy().into())
}

fn unique_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let nanos = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("{nanos:020}-{}-{:06}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A settlement may be repeated, and then finds its file gone.
fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}
