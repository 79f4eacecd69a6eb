//! Noticing an edit to a function's code.
//!
//! It looks at the files rather than subscribing to events. Only a look can show that nothing changed
//! while a process loaded its code, and events do not cross into a container from every host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use walkdir::os::unix::MetadataExt;
use walkdir::{DirEntry, WalkDir};

const MOST_FILES: usize = 50_000;
const INTERVAL: Duration = Duration::from_millis(300);
/// An editor or `git checkout` writes in several steps.
const SETTLING: Duration = Duration::from_millis(100);

const CODE: [&str; 15] =
    ["py", "js", "mjs", "cjs", "jsx", "ts", "mts", "rb", "sh", "jar", "class", "dll", "so", "node", "wasm"];
/// These count only if they were there at the start, since the function itself may write such files.
const DATA: [&str; 9] = ["json", "yaml", "yml", "ini", "html", "j2", "sql", "graphql", "xml"];
const NOT_OURS: [&str; 4] = ["node_modules", "site-packages", "__pycache__", "target"];

/// For each file: its inode, size, and the time of its last change.
type Snapshot = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

pub(super) struct CodeWatcher {
    roots: Arc<[PathBuf]>,
    seen: Snapshot,
    due_at: Instant,
}

impl CodeWatcher {
    pub fn new(roots: Vec<PathBuf>) -> Result<Self, String> {
        if walk(&roots).nth(MOST_FILES).is_some() {
            return Err(format!(
                "--watch would look at over {MOST_FILES} files; set `cwd` to the function's own folder"
            ));
        }
        Ok(Self { seen: snapshot(&roots), roots: roots.into(), due_at: Instant::now() + INTERVAL })
    }

    pub fn due_at(&self) -> Instant {
        self.due_at
    }

    /// The name of a file that was edited since the last look. It returns once the edits have stopped.
    pub async fn edited(&mut self) -> Option<String> {
        let mut edited = None;
        loop {
            let began = Instant::now();
            let roots = Arc::clone(&self.roots);
            let mut now = tokio::task::spawn_blocking(move || snapshot(&roots)).await.ok()?;
            now.retain(|path, _| !has_extension(path, &DATA) || self.seen.contains_key(path));
            self.due_at = Instant::now() + INTERVAL.max(10 * began.elapsed());
            // A file that is gone stays known, since some editors remove a file in order to save it.
            for path in self.seen.keys().filter(|path| has_extension(path, &DATA)) {
                now.entry(path.clone()).or_default();
            }
            let changed =
                now.keys().chain(self.seen.keys()).find(|&path| now.get(path) != self.seen.get(path));
            let Some(changed) = changed else { return edited };
            edited = changed.file_name().map(|name| name.to_string_lossy().into_owned());
            self.seen = now;
            tokio::time::sleep(SETTLING).await;
        }
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|&extension| own == extension))
}

fn walk(roots: &[PathBuf]) -> impl Iterator<Item = DirEntry> {
    let is_ours = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || NOT_OURS.contains(&&*name))
    };
    roots
        .iter()
        .flat_map(move |root| WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_ours))
        .flatten()
}

fn snapshot(roots: &[PathBuf]) -> Snapshot {
    let is_watched = |entry: &DirEntry| {
        entry.depth() == 0 || has_extension(entry.path(), &CODE) || has_extension(entry.path(), &DATA)
    };
    let stamp = |entry: DirEntry| {
        let file = entry.metadata().ok().filter(|file| file.is_file())?;
        Some((entry.into_path(), (file.ino(), file.size(), file.ctime(), file.ctime_nsec())))
    };
    walk(roots).take(MOST_FILES).filter(is_watched).filter_map(stamp).collect()
}
