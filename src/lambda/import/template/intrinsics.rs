//! CloudFormation's intrinsic functions. What cannot be worked out becomes an unknown.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::lambda::import::TemplateContext;
use crate::lambda::import::budget::ExpansionBudget;
use crate::source::admin::import::fields::scalar;
use crate::source::admin::import::{ImportResult, unknown};

pub(super) struct Resolver<'a> {
    pub template: &'a Value,
    pub context: TemplateContext<'a>,
    pub implied: BTreeMap<&'static str, String>,
    pub budget: ExpansionBudget,
    pub defaults: RefCell<BTreeSet<String>>,
}

/// The function's name and its argument, if the value is a call.
pub(super) fn intrinsic(value: &Value) -> Option<(&str, &Value)> {
    let map = value.as_object()?;
    // A macro may stand beside other keys, and leaves the whole map in doubt.
    let only = map.iter().next().filter(|_| map.len() == 1);
    let (name, argument) = only.or(map.get_key_value("Fn::Transform"))?;
    (name == "Ref" || name.starts_with("Fn::")).then_some((name, argument))
}

impl<'a> Resolver<'a> {
    pub fn new(
        template: &'a Value,
        context: TemplateContext<'a>,
        implied: BTreeMap<&'static str, String>,
    ) -> Self {
        Self { template, context, implied, budget: ExpansionBudget::default(), defaults: RefCell::default() }
    }

    pub fn defaults_used(&self) -> Vec<String> {
        self.defaults.borrow().iter().cloned().collect()
    }

    pub fn resolve(&self, value: &Value) -> ImportResult<Value> {
        Ok(match self.evaluate(value)? {
            Value::String(text) => self.without_dynamic_references(&text).into(),
            other => other,
        })
    }

    /// Leaves a dynamic reference in text as it is, since it may be only a piece of one.
    fn evaluate(&self, value: &Value) -> ImportResult<Value> {
        self.budget.step(|| match (intrinsic(value), value) {
            (Some((name, argument)), _) => {
                let result = self.call(name, argument)?;
                Ok(result.unwrap_or_else(|| {
                    self.unknown(format!("the result of {name}, which these files do not decide"))
                }))
            }
            // `AWS::NoValue` is null, and removes its place.
            (None, Value::Array(items)) => {
                let items: Vec<Value> =
                    items.iter().map(|item| self.resolve(item)).collect::<ImportResult<_>>()?;
                Ok(items.into_iter().filter(|item| !item.is_null()).collect())
            }
            (None, Value::Object(map)) => {
                let mut resolved = Map::new();
                for (key, value) in map {
                    resolved.extend(
                        Some((key.clone(), self.resolve(value)?)).filter(|(_, value)| !value.is_null()),
                    );
                }
                Ok(resolved.into())
            }
            (None, other) => Ok(other.clone()),
        })
    }

    pub fn text(&self, value: &Value) -> ImportResult<Option<String>> {
        Ok(scalar(&self.evaluate(value)?))
    }

    pub fn unknown(&self, meaning: impl Into<String>) -> Value {
        self.context.unknowns.anonymous(meaning).into()
    }

    fn call(&self, name: &str, argument: &Value) -> ImportResult<Option<Value>> {
        let arguments = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
        Ok(match (name, arguments) {
            ("Ref", [name]) => self.text(name)?.map(|name| self.reference(&name)).transpose()?,
            ("Fn::GetAtt", _) => {
                let path = self.texts(arguments)?.unwrap_or_default().join(".");
                path.split_once('.').map(|(id, attribute)| self.attribute(id, attribute)).transpose()?
            }
            ("Fn::Sub", [Value::String(text)]) => self.substitute(text, &Value::Null)?,
            ("Fn::Sub", [Value::String(text), variables]) => self.substitute(text, variables)?,
            ("Fn::Join", [separator, items]) => self.join(separator, items)?,
            ("Fn::Split", [separator, text]) => self.split(separator, text)?,
            ("Fn::Select", [index, items]) => {
                let index = self.text(index)?.and_then(|index| index.parse::<usize>().ok());
                let items = self.evaluate(items)?;
                index.and_then(|index| items.get(index).cloned())
            }
            ("Fn::If", [Value::String(condition), yes, no]) => Some(match self.condition(condition)? {
                Some(truth) => self.evaluate(if truth { yes } else { no })?,
                None => self.unknown(format!(
                    "what the condition {condition} selects, which these files do not decide"
                )),
            }),
            ("Fn::FindInMap", [_, _, _, rest @ ..]) => {
                let keys =
                    self.texts(&arguments[..3])?.filter(|keys| !keys.iter().any(|key| unknown::is_in(key)));
                let Some(keys) = keys else { return Ok(None) };
                let entry = keys.iter().try_fold(&self.template["Mappings"], |map, key| map.get(key));
                let default = rest.first().and_then(|options| options.get("DefaultValue"));
                entry.or(default).map(|value| self.evaluate(value)).transpose()?
            }
            ("Fn::ToJsonString", _) => {
                let value = self.resolve(argument)?;
                (!unknown::is_within(&value)).then(|| value.to_string().into())
            }
            ("Fn::ImportValue", _) => Some(self.unknown("the value that another stack exports")),
            _ => None,
        })
    }

    fn texts(&self, values: &[Value]) -> ImportResult<Option<Vec<String>>> {
        values.iter().map(|value| self.text(value)).collect()
    }

    fn join(&self, separator: &Value, items: &Value) -> ImportResult<Option<Value>> {
        let items = match items {
            Value::Array(items) => {
                items.iter().map(|item| self.evaluate(item)).collect::<ImportResult<_>>()?
            }
            other => self.evaluate(other)?,
        };
        let (Some(separator), Value::Array(items)) = (self.text(separator)?, items) else { return Ok(None) };
        self.budget.spend(separator.len().saturating_mul(items.len()))?;
        let texts: Option<Vec<String>> = items.iter().filter(|item| !item.is_null()).map(scalar).collect();
        Ok(texts.map(|texts| texts.join(&separator).into()))
    }

    fn split(&self, separator: &Value, text: &Value) -> ImportResult<Option<Value>> {
        let (Some(separator), Some(text)) = (self.text(separator)?, scalar(&self.resolve(text)?)) else {
            return Ok(None);
        };
        // An unknown that held the separator would move all that follows it.
        let divides_words = separator == ":" || separator == "/";
        let is_safe =
            self.context.unknowns.within(&text).iter().all(|unknown| unknown.is_word && divides_words);
        let is_valid = !separator.is_empty() && !unknown::is_in(&separator);
        Ok((is_safe && is_valid).then(|| text.split(&separator).collect()))
    }

    fn substitute(&self, text: &str, variables: &Value) -> ImportResult<Option<Value>> {
        self.budget.spend(text.len())?;
        let mut result = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            result += before;
            if let Some(after) = after.strip_prefix('!') {
                result += "${";
                rest = after;
                continue;
            }
            let Some((name, after)) = after.split_once('}') else { return Ok(None) };
            let name = name.trim();
            let value = match (variables.get(name), name.split_once('.')) {
                (Some(value), _) => self.evaluate(value)?,
                // The name is never shown, since text that only looks like one may be part of a password.
                (None, Some((id, _))) if self.template["Resources"].get(id).is_none() => return Ok(None),
                (None, Some((id, attribute))) if !["Alias", "Version"].contains(&attribute) => {
                    self.attribute(id, attribute)?
                }
                (None, _) => self.reference(name)?,
            };
            let Some(value) = scalar(&value) else { return Ok(None) };
            result += &value;
            rest = after;
        }
        Ok(Some((result + rest).into()))
    }

    /// CloudFormation fetches `{{resolve:...}}` as it deploys.
    fn without_dynamic_references(&self, text: &str) -> String {
        let mut result = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("{{resolve:")
            && let Some((reference, after)) = after.split_once("}}")
        {
            let store = if reference.starts_with("ssm") { "Parameter Store" } else { "Secrets Manager" };
            result += before;
            result +=
                &self.context.unknowns.anonymous(format!("the value that the template takes from {store}"));
            rest = after;
        }
        result + rest
    }
}
