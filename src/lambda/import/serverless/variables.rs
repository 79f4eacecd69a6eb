//! Resolving the Serverless Framework's variables. What only a deploy could fetch becomes an unknown.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::{Map, Value};

use super::syntax::{Term, next_variable, terms};
use crate::lambda::import::TemplateContext;
use crate::lambda::import::budget::ExpansionBudget;
use crate::lambda::import::document::Document;
use crate::lambda::import::yaml::Dialect;
use crate::source::admin::import::fields::scalar;
use crate::source::admin::import::{ImportResult, unknown};

/// What these hold can reach a function's environment through `Ref` or `Fn::FindInMap`.
const REFERABLE: [&str; 3] = ["Parameters", "Mappings", "stackParameters"];

/// What to do with `${env:NAME}`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Env {
    /// Read it now, as a deploy would.
    Read,
    /// Leave it for the worker to read, so that no secret of this shell is written to the file.
    Keep,
}

pub(super) struct ServerlessVariables<'a> {
    root: &'a Value,
    context: TemplateContext<'a>,
    budget: ExpansionBudget,
    /// Such a file may set any variable for the deploy, so no fallback can be trusted.
    has_dotenv: bool,
    files: RefCell<BTreeMap<String, Rc<Value>>>,
    /// The names that `--parameter` could set.
    pub asked: RefCell<BTreeSet<String>>,
    /// The environment variables that are not set here, and so took their fallbacks.
    pub unset: RefCell<BTreeSet<String>>,
}

impl<'a> ServerlessVariables<'a> {
    pub fn new(root: &'a Value, context: TemplateContext<'a>) -> Self {
        let mut neighbours = context.document.folder.join(".").read_dir().into_iter().flatten().flatten();
        let has_dotenv = root["useDotenv"] == true
            || neighbours.any(|entry| {
                entry.file_name().to_string_lossy().starts_with(".env") && entry.path().is_file()
            });
        Self {
            root,
            context,
            budget: ExpansionBudget::default(),
            has_dotenv,
            files: RefCell::default(),
            asked: RefCell::default(),
            unset: RefCell::default(),
        }
    }

    /// The value at a path of the file, with all that it holds resolved.
    pub fn get(&self, path: &[&str]) -> ImportResult<Value> {
        self.deep(&self.walk(self.root, path, Env::Read)?, Env::Read)
    }

    pub fn stage(&self) -> ImportResult<String> {
        self.setting(self.context.options.stage.as_deref(), "stage", "dev")
    }

    pub fn region(&self) -> ImportResult<String> {
        let deployed = self.context.stack.pseudo_parameter("AWS::Region");
        self.setting(self.context.options.region.as_deref().or(deployed), "region", "us-east-1")
    }

    fn setting(&self, given: Option<&str>, key: &str, default: &str) -> ImportResult<String> {
        match given {
            Some(given) => Ok(given.into()),
            None => {
                Ok(scalar(&self.walk(self.root, &["provider", key], Env::Read)?).unwrap_or(default.into()))
            }
        }
    }

    /// Text in `value` is final already. What a list or a map holds is not.
    fn deep(&self, value: &Value, env: Env) -> ImportResult<Value> {
        let inner = |value, env| self.deep(&self.shallow(value, env)?, env);
        self.budget.step(|| match value {
            Value::Array(items) => items.iter().map(|item| inner(item, env)).collect(),
            Value::Object(map) => {
                let mut resolved = Map::new();
                for (key, value) in map {
                    let may_be_secret =
                        key.eq_ignore_ascii_case("environment") || REFERABLE.contains(&&**key);
                    let env = if may_be_secret { Env::Keep } else { env };
                    resolved.insert(key.clone(), inner(value, env)?);
                }
                Ok(resolved.into())
            }
            other => Ok(other.clone()),
        })
    }

    /// Resolves text, but not what a list or a map holds, which may refer to its own neighbours.
    fn shallow(&self, value: &Value, env: Env) -> ImportResult<Value> {
        match value {
            Value::String(text) => self.interpolate(text, env),
            other => self.budget.step(|| Ok(other.clone())),
        }
    }

    /// Null if there is nothing at the path.
    fn walk(&self, mut value: &Value, path: &[&str], env: Env) -> ImportResult<Value> {
        for (place, key) in path.iter().enumerate() {
            if value.is_string() {
                return match self.shallow(value, Env::Read)? {
                    Value::String(text) if unknown::is_in(&text) => {
                        Ok(self.unknown(format!("a part of {}", self.context.unknowns.meaning(&text))))
                    }
                    Value::String(_) => Ok(Value::Null),
                    inner => self.walk(&inner, &path[place..], env),
                };
            }
            value = key.parse::<usize>().ok().and_then(|index| value.get(index)).unwrap_or(&value[key]);
        }
        self.shallow(value, env)
    }

    fn interpolate(&self, text: &str, env: Env) -> ImportResult<Value> {
        self.budget.step(|| {
            let mut result = String::new();
            let mut rest = text;
            while let Some((before, variable, after)) = next_variable(rest) {
                let is_whole = rest.len() == text.len() && before.is_empty() && after.is_empty();
                rest = after;
                // A long variable can have a short value, and is scanned several times over.
                self.budget.spend(variable.len() * 16)?;
                if let Some(before) = before.strip_suffix('\\') {
                    result += &format!("{before}${{{variable}}}");
                    continue;
                }
                let value = self.first_of(&terms(variable), env)?;
                let value =
                    value.unwrap_or_else(|| self.unknown("the value of a variable that is not set here"));
                if is_whole {
                    return Ok(value);
                }
                let value = scalar(&value).unwrap_or_else(|| {
                    self.context.unknowns.anonymous("the value of a variable that is not text")
                });
                result += &format!("{before}{value}");
            }
            Ok((result + rest).into())
        })
    }

    /// `None` if no term has a value.
    fn first_of(&self, terms: &[Term], env: Env) -> ImportResult<Option<Value>> {
        for (place, term) in terms.iter().enumerate() {
            let is_last = place + 1 == terms.len();
            let (name, argument, address) = match *term {
                Term::Quoted(text) => return self.interpolate(text, env).map(Some),
                Term::Bare(text) if text.starts_with("${") => return self.interpolate(text, env).map(Some),
                Term::Bare(text) => {
                    return Ok(serde_json::from_str(text).ok().filter(|value| !unknown::is_within(value)));
                }
                Term::Source { name, argument, address } => (name, self.text(argument)?, self.text(address)?),
            };
            if unknown::is_in(&argument) || unknown::is_in(&address) {
                let cause = self.context.unknowns.meaning(&format!("{argument}{address}"));
                return Ok(Some(self.unknown(format!("the value of a variable that depends on {cause}"))));
            }
            let value = match name {
                "env" => self.environment(&address, &terms[place + 1..], env)?,
                _ => self.source(name, &argument, &address, env)?,
            };
            match value {
                Value::Null if is_last && ["opt", "param"].contains(&name) => {
                    let option = if ["stage", "region"].contains(&&*address) && name == "opt" {
                        &address
                    } else {
                        "parameter"
                    };
                    let meaning = format!("the value of {name}:{address}; or import with --{option}");
                    let name = unknown::Name::InTemplate {
                        place: self.context.place,
                        name: format!("parameter {address}"),
                    };
                    return Ok(Some(self.context.unknowns.add(name, meaning, false).into()));
                }
                Value::Null => {}
                value => return Ok(Some(value)),
            }
        }
        Ok(None)
    }

    fn text(&self, text: &str) -> ImportResult<String> {
        Ok(scalar(&self.interpolate(text, Env::Read)?).unwrap_or_default())
    }

    fn unknown(&self, meaning: impl Into<String>) -> Value {
        self.context.unknowns.anonymous(meaning).into()
    }

    /// Null lets the fallback apply. An unknown does not, since the deploy may well have found a value.
    fn source(&self, name: &str, argument: &str, address: &str, env: Env) -> ImportResult<Value> {
        let options = self.context.options;
        let path: Vec<&str> = address.split('.').filter(|key| !key.is_empty()).collect();
        Ok(match (name, address) {
            ("self", "service.name") if self.root["service"].is_string() => {
                self.walk(self.root, &["service"], env)?
            }
            ("self", _) => self.walk(self.root, &path, env)?,
            ("sls", "stage") => self.stage()?.into(),
            ("aws", "region") => self.region()?.into(),
            ("aws", "accountId") => {
                let given = options.parameters.get("AWS::AccountId").map(String::as_str);
                let account = given.or(self.context.stack.pseudo_parameter("AWS::AccountId"));
                account.map_or_else(|| self.context.unknowns.account(), Into::into).into()
            }
            ("opt", "stage") => options.stage.clone().into(),
            ("opt", "region") => options.region.clone().into(),
            ("opt", _) => self.given(address).into(),
            ("param", _) => self.parameter(address, env)?,
            ("file", _) => self.walk(&*self.file(argument)?, &path, env)?,
            ("strToBool", _) => match &*argument.to_lowercase() {
                "true" | "1" => true.into(),
                "false" | "0" => false.into(),
                _ => self.unknown("true or false"),
            },
            _ => self.unknown(match name.split('.').next() {
                Some("ssm") => "the value that serverless.yml takes from Parameter Store or Secrets Manager",
                Some("cf") => "the value that serverless.yml takes from another stack's outputs",
                Some("s3") => "the value that serverless.yml takes from S3",
                _ => "the value of a variable that only a deploy can resolve",
            }),
        })
    }

    fn given(&self, name: &str) -> Option<String> {
        self.asked.borrow_mut().insert(name.into());
        self.context.options.parameters.get(name).cloned()
    }

    fn parameter(&self, name: &str, env: Env) -> ImportResult<Value> {
        if let Some(given) = self.given(name) {
            return Ok(given.into());
        }
        let stage = self.stage()?;
        if unknown::is_in(&stage) {
            return Ok(self.unknown(format!(
                "the parameter {name}, which depends on the stage; or import with --stage"
            )));
        }
        for stage in [&*stage, "default"] {
            for path in [&["stages", stage, "params", name][..], &["params", stage, name]] {
                let value = self.walk(self.root, path, env)?;
                if !value.is_null() {
                    return Ok(value);
                }
            }
        }
        let has_dashboard = self.root.get("org").is_some() && self.root.get("app").is_some();
        let in_dashboard = || {
            self.unknown(format!(
                "the parameter {name}, which the dashboard may hold; or import with --parameter"
            ))
        };
        Ok(if has_dashboard { in_dashboard() } else { Value::Null })
    }

    fn environment(&self, name: &str, fallbacks: &[Term], env: Env) -> ImportResult<Value> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Ok(self.unknown("the value of an environment variable with an unusual name"));
        }
        let exact = |default| {
            Ok(self.context.unknowns.exact(name, default, "the value that it had for the deploy").into())
        };
        match (std::env::var(name), env) {
            (Ok(value), Env::Read) => return Ok(value.into()),
            (Ok(_), Env::Keep) => return exact(None),
            _ if fallbacks.is_empty() || self.has_dotenv => return exact(None),
            _ => {}
        }
        self.unset.borrow_mut().insert(name.into());
        if env == Env::Read {
            return Ok(Value::Null);
        }
        let fallback = self.budget.step(|| Ok(self.first_of(fallbacks, env)?.unwrap_or_default()))?;
        let can_be_default =
            |text: &String| !text.contains('}') && !text.contains("${") && !unknown::is_in(text);
        match scalar(&fallback).filter(can_be_default) {
            Some(default) => exact(Some(&default)),
            None => Ok(fallback),
        }
    }

    fn file(&self, path: &str) -> ImportResult<Rc<Value>> {
        if let Some(value) = self.files.borrow().get(path) {
            return Ok(value.clone());
        }
        let file = self.context.document.folder.join(path);
        let is_data = [".yml", ".yaml", ".json"].iter().any(|ending| path.ends_with(ending));
        let value = if is_data && file.is_file() {
            let document = Document::read(&file)?;
            let values = document.values(Dialect::Core).map_err(|problem| document.blame(&problem))?;
            self.budget.step(|| Ok(values.into_iter().next().unwrap_or_default()))?
        } else {
            let why = if is_data { "is missing" } else { "is not YAML or JSON" };
            self.unknown(format!("the content of {path}, which {why}"))
        };
        Ok(self.files.borrow_mut().entry(path.into()).or_insert(Rc::new(value)).clone())
    }
}
