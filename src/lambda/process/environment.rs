//! The variables that Lambda documents, laid between the worker's own and the mapping's `env`.

use std::collections::BTreeMap;
use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::aws::Arn;
use crate::lambda::context::Identity;

/// Variables that list where code is found.
pub(super) const SEARCH_PATHS: [&str; 6] =
    ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "NODE_PATH", "GEM_PATH", "CLASSPATH"];

/// What Lambda calls the runtime of a container image.
const IMAGE: &str = "AWS_Lambda_Image";
const CREDENTIALS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

#[derive(Clone)]
pub(super) struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// The mapping's `env`, which nothing overrides.
    own: BTreeMap<String, String>,
}

impl Environment {
    pub fn new(inherited: impl Iterator<Item = (OsString, OsString)>, own: BTreeMap<String, String>) -> Self {
        // A locale would change how numbers and dates are written, and Lambda has none of these.
        let is_foreign = |name: &OsStr| {
            name.to_str()
                .is_some_and(|name| name.starts_with("LC_") || ["LANGUAGE", "TMP", "TEMP"].contains(&name))
        };
        let mut variables: BTreeMap<_, _> = inherited.filter(|(name, _)| !is_foreign(name)).collect();
        // An SDK would prefer the worker's keys to the function's profile, or send its token with the function's keys.
        if own.contains_key("AWS_PROFILE") || own.contains_key("AWS_ACCESS_KEY_ID") {
            variables.retain(|name, _| !CREDENTIALS.iter().any(|credential| name == credential));
        }
        variables.extend(own.iter().map(|(name, value)| (name.into(), value.into())));
        // A runtime client that sees it asks for several events at once.
        variables.remove(OsStr::new("AWS_LAMBDA_MAX_CONCURRENCY"));
        Self { variables, own }
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(|value| &**value)
    }

    pub fn own(&self, name: &str) -> Option<String> {
        self.own.get(name).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.variables.iter()
    }

    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        self.get(name).filter(|list| !list.is_empty()).into_iter().flat_map(split_paths).collect()
    }

    /// Overrides the worker's own value.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        if !self.own.contains_key(name) {
            self.force(name, value);
        }
    }

    /// Overrides `env` too.
    pub fn force(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn set_paths(&mut self, name: &str, paths: impl IntoIterator<Item = PathBuf>) {
        if let Ok(list) = join_paths(paths) {
            self.force(name, list);
        }
    }

    fn set_default(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.entry(name.into()).or_insert_with(|| value.into());
    }

    /// The script that starts the runtime. Lambda honours it only in its managed runtimes.
    pub fn exec_wrapper(&self) -> Option<String> {
        let is_managed = self.get("AWS_EXECUTION_ENV").is_some_and(|name| name != IMAGE);
        self.own("AWS_LAMBDA_EXEC_WRAPPER").filter(|script| is_managed && !script.is_empty())
    }

    pub fn add_identity(&mut self, identity: &Identity, worker_region: Option<&str>) {
        self.set("AWS_LAMBDA_FUNCTION_NAME", &identity.address.name);
        self.set("AWS_LAMBDA_FUNCTION_VERSION", &identity.version);
        self.set("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", &identity.memory_mb);
        self.set("AWS_LAMBDA_LOG_GROUP_NAME", &identity.log_group);
        let in_arn = identity.address.arn_prefix.as_deref().and_then(Arn::parse).map(|arn| arn.region);
        let stated = self.own("AWS_REGION").or(self.own("AWS_DEFAULT_REGION"));
        if let Some(region) = stated.as_deref().or(in_arn).or(worker_region) {
            self.set("AWS_REGION", region);
            self.set("AWS_DEFAULT_REGION", region);
        }
    }

    pub fn add_runtime(&mut self, task_root: &Path, handler: &str, has_own_root: bool) {
        if has_own_root {
            self.set("LAMBDA_TASK_ROOT", task_root);
        }
        self.set_default("LAMBDA_TASK_ROOT", task_root);
        self.set("PWD", task_root);
        self.set_default("_HANDLER", handler);
        self.set_default("LAMBDA_RUNTIME_DIR", "/var/runtime");
        self.set_default("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand");
        self.set_default("AWS_XRAY_CONTEXT_MISSING", "LOG_ERROR");
        self.set_default("AWS_XRAY_DAEMON_ADDRESS", "127.0.0.1:2000");
        // ECS puts its own name here, and libraries look for Lambda's.
        if !self
            .get("AWS_EXECUTION_ENV")
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"AWS_Lambda_"))
        {
            self.set("AWS_EXECUTION_ENV", IMAGE);
        }
        self.set("TZ", ":UTC");
        // An image that says C.UTF-8 usually has no other locale.
        if self.get("LANG").is_none_or(|locale| locale != "C.UTF-8") {
            self.set("LANG", "en_US.UTF-8");
        }
        self.set_default("PATH", "/usr/local/bin:/usr/bin:/bin");
        // Lambda searches the function's folder, and /opt for its layers.
        for (name, folders) in [
            ("PATH", &["node_modules/.bin", "/opt/bin"][..]),
            ("LD_LIBRARY_PATH", &["", "lib", "/opt/lib"]),
            ("PYTHONPATH", &["/opt/python"]),
            ("NODE_PATH", &["/opt/nodejs/node_modules", ""]),
        ] {
            let added = folders.iter().map(|folder| task_root.join(folder).components().collect());
            self.set_paths(name, self.paths(name).into_iter().chain(added));
        }
        let pythons = Path::new("/opt/python/lib").read_dir().into_iter().flatten().flatten();
        let layers = pythons.map(|python| python.path().join("site-packages"));
        self.set_paths("PYTHONPATH", self.paths("PYTHONPATH").into_iter().chain(layers));
    }
}
