//! A pattern's structure: its keys must all match, and each needs one of its values.

use serde_json::Value;

use super::matcher::Matcher;

#[derive(Debug, Clone)]
pub(super) struct Pattern(pub Vec<Clause>);

#[derive(Debug, Clone)]
pub(super) enum Clause {
    /// A field whose value must satisfy a matcher, or which may be missing. `path` ends in `key`.
    Leaf {
        key: String,
        path: Vec<String>,
        matchers: Vec<Matcher>,
        may_be_absent: bool,
    },
    Nested {
        key: String,
        pattern: Pattern,
    },
    Or(Vec<Pattern>),
}

/// Asked about each top-level key, and whether the pattern takes it for a leaf.
pub(super) type Gate<'a> = &'a dyn Fn(&str, bool) -> bool;

impl Pattern {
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

    pub fn matches(&self, event: &Value, gate: Gate<'_>) -> bool {
        self.holds(event, event, gate)
    }

    /// In a list of objects, one and the same element has to satisfy every key.
    fn holds(&self, value: &Value, event: &Value, gate: Gate<'_>) -> bool {
        if let Some(elements) = value.as_array().filter(|elements| !elements.is_empty()) {
            return elements.iter().any(|element| self.holds(element, event, gate));
        }
        self.0.iter().all(|clause| match clause {
            Clause::Or(options) => options.iter().any(|option| option.holds(value, event, gate)),
            Clause::Nested { key, pattern } => {
                gate(key, false) && pattern.holds(&value[key], event, &|_, _| true)
            }
            Clause::Leaf { key, path, matchers, may_be_absent } => {
                let satisfies = |leaf: &Value| matchers.iter().any(|matcher| matcher.matches(leaf));
                gate(key, true)
                    && (any_leaf(value, std::slice::from_ref(key), &satisfies)
                        || (*may_be_absent && !any_leaf(event, path, &|_| true)))
            }
        })
    }
}

impl Clause {
    /// A key with dots in it is the same as nested objects.
    fn compile(key: &str, value: &Value, parent: &[String]) -> Result<Self, String> {
        let (key, rest) = key.split_once('.').map_or((key, None), |(key, rest)| (key, Some(rest)));
        let (key, path) = (key.to_owned(), [parent, &[key.to_owned()]].concat());
        if path.len() > 128 {
            return Err("it nests more than 128 deep".into());
        }
        match (rest, value) {
            (Some(rest), _) => {
                Ok(Self::Nested { key, pattern: Pattern(vec![Self::compile(rest, value, &path)?]) })
            }
            (None, Value::Object(_)) => Ok(Self::Nested { key, pattern: Pattern::compile(value, &path)? }),
            (None, Value::Array(options)) if !options.is_empty() => {
                let matchers = options
                    .iter()
                    .map(Matcher::compile)
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|problem| at(&path, &problem))?;
                let may_be_absent = matchers.iter().any(|matcher| matches!(matcher, Matcher::Exists(false)));
                Ok(Self::Leaf { key, path, matchers, may_be_absent })
            }
            (None, _) => {
                Err(at(&path, "expected an object, or a list of one or more values such as [\"a\"]"))
            }
        }
    }
}

/// Whether any value at the end of `path` passes the test. Lists are looked through, and an object is no value.
fn any_leaf(value: &Value, path: &[String], test: &dyn Fn(&Value) -> bool) -> bool {
    match (value, path) {
        (Value::Array(elements), _) => elements.iter().any(|element| any_leaf(element, path, test)),
        (Value::Object(fields), [key, rest @ ..]) => {
            fields.get(key).is_some_and(|field| any_leaf(field, rest, test))
        }
        (Value::Object(_), []) | (_, [_, ..]) => false,
        (leaf, []) => test(leaf),
    }
}

fn at(path: &[String], problem: &str) -> String {
    if path.is_empty() { problem.into() } else { format!("at {:?}: {problem}", path.join(".")) }
}
