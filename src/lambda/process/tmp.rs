//! A `/tmp` for each process, as each has in Lambda: a folder that is mounted there, in a namespace of its own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) const TMP: &str = "/tmp";
/// Where a function finds its code, if that lies directly in the machine's `/tmp`.
pub(super) const MOVED_TMP: &str = "/tmp/.task";

/// One process's temporary files. Dropping it removes them.
pub(super) struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(root: &Path) -> io::Result<Self> {
        let scratch = Self(root.join(format!("{:016x}", fastrand::u64(..))));
        scratch.restore().map(|()| scratch)
    }

    /// Makes the folder if it is missing. Functions often empty `/tmp`, which may be one that they share.
    pub fn restore(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A process's mounts do not show outside its namespace, so this cannot reach the function's code.
        let folder = std::mem::take(&mut self.0);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(|| std::fs::remove_dir_all(folder));
        }
    }
}

/// The entries of the machine's `/tmp` that a function needs in order to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Needed {
    names: BTreeSet<OsString>,
    /// All of it, read-only, at [`MOVED_TMP`].
    pub is_whole: bool,
}

impl Needed {
    pub fn has_entries(&self) -> bool {
        !self.names.is_empty()
    }

    /// Keeps the whole entry that holds `path`, since code finds its libraries beside and above itself.
    pub fn add(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        for path in [path, &real] {
            if let Some(Component::Normal(name)) =
                path.strip_prefix(TMP).ok().and_then(|rest| rest.components().next())
            {
                self.names.insert(name.into());
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct PrivateTmp {
    pub folder: OsString,
    pub needed: Needed,
}

impl PrivateTmp {
    /// Puts the folder at `/tmp` for this process, and for those that it starts.
    #[cfg(target_os = "linux")]
    pub fn enter(&self) -> io::Result<()> {
        use rustix::mount::{MountPropagationFlags, mount_bind_recursive, mount_change};

        unshare_mounts()?;
        // Otherwise the mounts below would spread to the whole machine.
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let whole = self.needed.is_whole.then(|| (PathBuf::from(TMP), Path::new(MOVED_TMP).file_name()));
        let entries = self.needed.names.iter().map(|name| (Path::new(TMP).join(name), Some(&**name)));
        for (source, name) in whole.into_iter().chain(entries).filter(|(source, _)| source.exists()) {
            let target = Path::new(&self.folder).join(name.unwrap_or_default());
            match source.read_link() {
                Ok(link) => {
                    std::os::unix::fs::symlink(link, target)?;
                    continue;
                }
                _ if source.is_dir() => std::fs::create_dir(&target)?,
                _ => drop(std::fs::File::create(&target)?),
            }
            mount_bind_recursive(&source, &target)?;
            if source == Path::new(TMP) {
                make_read_only(&target)?;
            }
        }
        Ok(mount_bind_recursive(&*self.folder, TMP)?)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn enter(&self) -> io::Result<()> {
        Err(io::Error::other("only Linux has mount namespaces"))
    }
}

/// Otherwise a function that empties its own `/tmp` would empty the machine's.
#[cfg(target_os = "linux")]
fn make_read_only(mount: &Path) -> io::Result<()> {
    use rustix::mount::{MountFlags, mount_remount};

    // A user namespace may not drop these from a mount.
    let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let kept = MountFlags::from_bits_retain(rustix::fs::statvfs(mount)?.f_flag.bits() as u32) & locked;
    Ok(mount_remount(mount, MountFlags::BIND | MountFlags::RDONLY | kept, "")?)
}

#[cfg(target_os = "linux")]
#[expect(deprecated, reason = "it is unsound only with the flag FILES")]
fn unshare_mounts() -> io::Result<()> {
    use rustix::thread::{UnshareFlags, unshare};

    if unshare(UnshareFlags::NEWNS).is_ok() {
        return Ok(());
    }
    // An ordinary user may mount only inside a user namespace. It keeps its own ids there.
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}
