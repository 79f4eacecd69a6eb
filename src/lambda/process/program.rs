//! A mapping's function, found on this machine: its program, folder and variables.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};

use super::Purpose;
use super::environment::{Environment, SEARCH_PATHS};
use super::tmp::{MOVED_TMP, Needed, TMP};
use crate::config::Private;
use crate::lambda::context::Identity;
use crate::record::Error;
use crate::source::MappingSettings;

/// The arguments, the folder and the variables may hold secrets, so no message shows them.
pub(super) struct Program {
    pub mapping: String,
    pub identity: Identity,
    pub timeout: Duration,
    pub path: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub environment: Environment,
    pub shares_tmp: bool,
    pub needed_in_tmp: Needed,
    /// The files and folders that hold its code.
    pub code: Vec<PathBuf>,
}

impl Program {
    pub fn new(mapping: &MappingSettings, region: Option<&str>, purpose: Purpose) -> Result<Self, Error> {
        let reveal = |key: &str, value: &Private| {
            value
                .reveal()
                .map(String::from)
                .map_err(|problem| mapping.config_error(key, format!("`{key}` {problem}")))
        };
        let mut command: Vec<String> =
            mapping.command.iter().map(|word| reveal("command", word)).collect::<Result<_, _>>()?;
        let mut own = BTreeMap::new();
        let mut unset = Vec::new();
        for (name, value) in &mapping.env {
            match reveal(&format!("env.{name}"), value) {
                Ok(value) => drop(own.insert(name.clone(), value)),
                Err(error) => unset.push(error.to_string()),
            }
        }
        if !unset.is_empty() {
            return Err(Error::settings(unset.join(". ")));
        }
        let folder = match mapping.cwd.as_ref().map(|cwd| reveal("cwd", cwd)).transpose()? {
            Some(cwd) if cwd.trim().is_empty() => return Err(mapping.config_error("cwd", "`cwd` is empty")),
            Some(cwd) => mapping.location.folder().join(cwd),
            None => ".".into(),
        };
        let folder = folder.join(".").canonicalize().and_then(|folder| folder.read_dir().map(|_| folder));
        let folder = folder.map_err(|error| {
            mapping.config_error(
                "cwd",
                format!("`cwd` is no folder: {error}; a relative path starts at the settings file"),
            )
        })?;

        let mut environment = Environment::new(std::env::vars_os(), own);
        let mut code = vec![folder.clone()];
        code.extend(["PYTHONPATH", "NODE_PATH"].iter().flat_map(|name| environment.paths(name)));
        let identity = Identity::new(mapping, |name| environment.own(name));
        environment.add_identity(&identity, region);
        environment.add_runtime(&folder, &command[command.len() - 1], mapping.cwd.is_some());
        command.splice(..0, environment.exec_wrapper());
        if purpose == Purpose::Watch {
            // Python takes its cache for fresh after two edits within a second, if the size is the same.
            environment.set("PYTHONDONTWRITEBYTECODE", "1");
        }

        let path = find(&command[0], &folder, &environment)
            .map_err(|problem| cannot_start(mapping.name(), &problem))?;
        let arguments = command[1..].to_vec();
        code.push(path.clone());
        code.extend(arguments.iter().map(|argument| folder.join(argument)).filter(|file| file.is_file()));
        let mut program = Self {
            mapping: mapping.name().into(),
            identity,
            timeout: mapping.handler_timeout,
            path,
            arguments,
            code: code.iter().map(|path| folder.join(path)).collect(),
            folder,
            environment,
            shares_tmp: mapping.shared_tmp,
            needed_in_tmp: Needed::default(),
        };
        program.find_needs_in_tmp();
        Ok(program)
    }

    fn find_needs_in_tmp(&mut self) {
        let mut paths = self.code.clone();
        // Such as the value of --require=FILE.
        paths.extend(self.arguments.iter().flat_map(|word| word.split(['=', ':'])).map(PathBuf::from));
        // In `env`, any other path in /tmp is the function's scratch space, as it was in Lambda.
        let names_needed_files = |name: &str| match self.environment.own(name) {
            Some(_) => SEARCH_PATHS.contains(&name) || name.starts_with("AWS_") || name.contains("CERT"),
            None => !["TMPDIR", "OLDPWD", "_"].contains(&name),
        };
        let names = self.environment.iter().filter_map(|(name, _)| name.to_str());
        paths.extend(
            names.filter(|name| names_needed_files(name)).flat_map(|name| self.environment.paths(name)),
        );
        paths.retain(|path| path.is_absolute());
        let entries =
            self.folder.read_dir().into_iter().flatten().flatten().filter(|_| self.folder != Path::new(TMP));
        paths.extend(entries.map(|entry| entry.path()).filter(|path| path.is_symlink()));
        paths.iter().for_each(|path| self.needed_in_tmp.add(path));
    }

    /// Code that lies directly in `/tmp` cannot stay there once the process has its own, so it shows at another path.
    pub fn move_out_of_tmp(&mut self) {
        let tmp = Path::new(TMP);
        if !self.code.iter().any(|path| path == tmp) {
            return;
        }
        self.needed_in_tmp.is_whole = true;
        let has_moved = self.folder == tmp;
        let moved = |path: PathBuf| match path.strip_prefix(tmp) {
            Ok(rest) if has_moved || path == tmp => Path::new(MOVED_TMP).join(rest).components().collect(),
            _ => path,
        };
        for name in SEARCH_PATHS.into_iter().chain(["LAMBDA_TASK_ROOT", "PWD"]) {
            let paths = self.environment.paths(name);
            if !paths.is_empty() {
                self.environment.set_paths(name, paths.into_iter().map(moved));
            }
        }
        self.folder = moved(std::mem::take(&mut self.folder));
        self.path = moved(std::mem::take(&mut self.path));
    }
}

pub(super) fn cannot_start(mapping: &str, problem: &str) -> Error {
    Error::function(format!("mapping {mapping:?}: the function cannot start: {problem}"))
}

/// Looks for a program as a shell in `folder` would.
fn find(name: &str, folder: &Path, environment: &Environment) -> Result<PathBuf, String> {
    let runnable = |path: PathBuf| match access(&path, Access::EXEC_OK) {
        Ok(()) if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        result => result.map(|()| path).map_err(io::Error::from),
    };
    let found = if name.contains('/') {
        runnable(folder.join(name).components().collect()).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => "is not executable; use `chmod +x`".into(),
            _ => format!("cannot be run: {error}"),
        })
    } else {
        let mut candidates = environment.paths("PATH").into_iter().map(|path| folder.join(path).join(name));
        candidates.find_map(|path| runnable(path).ok()).ok_or("is not on its PATH".into())
    };
    found.map_err(|problem: String| match name.contains([' ', '=']) {
        // It is then a whole command line, which may hold a secret.
        true => {
            format!("its program {problem}; give `command` one word a string, and put variables in `env`")
        }
        false => format!("its program {name:?} {problem}"),
    })
}
