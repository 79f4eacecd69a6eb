//! A pattern's structure: its keys must all match, and each needs one of its values.

use serde_json::Value;

use super::matcher::Matcher;

#[derive(Debug, Clone)]
pub(super) struct FilterPattern(pub Vec<Clause>);

#[derive(Debug, Clone)]
pub(super) enum Clause {
    Leaf(Leaf),
    /// `path` ends in `key`.
    Nested {
        key: String,
        path: Vec<String>,
        pattern: FilterPattern,
    },
    Or(Vec<FilterPattern>),
}

/// A field whose value must satisfy a matcher, or which may be missing. `path` ends in `key`.
#[derive(Debug, Clone)]
pub(super) struct Leaf {
    pub key: String,
    pub path: Vec<String>,
    pub matchers: Vec<Matcher>,
    pub may_be_absent: bool,
}

impl FilterPattern {
    pub fn compile(json: &Value, path: &[String]) -> Result<Self, String> {
        let fields = json
            .as_object()
            .filter(|fields| !fields.is_empty())
            .ok_or_else(|| at(path, "expected an object with at least one key"))?;
        let clause = |(key, value): (&String, &Value)| match (key.as_str(), value) {
            ("$or", Value::Array(options)) if options.len() >= 2 => options
                .iter()
                .map(|option| Self::compile(option, path))
                .collect::<Result<_, _>>()
                .map(Clause::Or),
            ("$or", _) => Err(at(path, "`$or` takes a list of two or more objects")),
            _ => Clause::compile(key, value, path),
        };
        fields.iter().map(clause).collect::<Result<_, _>>().map(Self)
    }

    pub fn find_leaf(&self, test: &dyn Fn(&Leaf) -> bool) -> Option<&Leaf> {
        self.0.iter().find_map(|clause| match clause {
            Clause::Leaf(leaf) => test(leaf).then_some(leaf),
            Clause::Nested { pattern, .. } => pattern.find_leaf(test),
            Clause::Or(options) => options.iter().find_map(|option| option.find_leaf(test)),
        })
    }
}

impl Leaf {
    /// Whether it may be testing an envelope's attribute as SNS's own filter policies do, without `Value`.
    pub fn is_whole_attribute(&self) -> bool {
        matches!(&self.path[..], [_, field, .., last] if field == "MessageAttributes" && last != "Value")
    }

    /// The envelope's name for the field, if it tests an envelope's attribute by SQS's name for that field.
    pub fn field_in_envelope(&self) -> Option<&'static str> {
        let [_, parent, _, .., last] = &self.path[..] else { return None };
        let names = [("StringValue", "Value"), ("BinaryValue", "Value"), ("DataType", "Type")];
        let (_, name) = names.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(last))?;
        parent.eq_ignore_ascii_case("MessageAttributes").then_some(name)
    }
}

impl Clause {
    /// A key with dots in it is the same as nested objects.
    fn compile(key: &str, value: &Value, parent: &[String]) -> Result<Self, String> {
        let (key, rest) = key.split_once('.').map_or((key, None), |(key, rest)| (key, Some(rest)));
        let path = [parent, &[key.to_owned()]].concat();
        let key = key.to_owned();
        if path.len() > 128 {
            return Err("it nests more than 128 deep".into());
        }
        match (rest, value) {
            (Some(rest), _) => Ok(Self::Nested {
                key,
                pattern: FilterPattern(vec![Self::compile(rest, value, &path)?]),
                path,
            }),
            (None, Value::Object(_)) => {
                Ok(Self::Nested { key, pattern: FilterPattern::compile(value, &path)?, path })
            }
            (None, Value::Array(options)) if !options.is_empty() => {
                let matchers = options
                    .iter()
                    .map(Matcher::compile)
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|problem| at(&path, &problem))?;
                let may_be_absent = matchers.iter().any(|matcher| matches!(matcher, Matcher::Exists(false)));
                Ok(Self::Leaf(Leaf { key, path, matchers, may_be_absent }))
            }
            (None, _) => {
                Err(at(&path, "expected an object, or a list of one or more values such as [\"a\"]"))
            }
        }
    }
}

fn at(path: &[String], problem: &str) -> String {
    if path.is_empty() { problem.into() } else { format!("at {:?}: {problem}", path.join(".")) }
}
