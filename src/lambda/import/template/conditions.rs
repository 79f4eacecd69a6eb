//! A template's conditions. Each is true, false, or `None` if the files do not decide it.

use serde_json::Value;

use super::intrinsics::Resolver;
use crate::source::admin::import::fields::{entries, scalar};
use crate::source::admin::import::{ImportResult, unknown};

impl Resolver<'_> {
    pub fn condition(&self, name: &str) -> ImportResult<Option<bool>> {
        self.truth(&self.template["Conditions"][name])
    }

    fn truth(&self, expression: &Value) -> ImportResult<Option<bool>> {
        Ok(self.budget.step(|| self.decide(expression).map(Value::from))?.as_bool())
    }

    fn decide(&self, expression: &Value) -> ImportResult<Option<bool>> {
        let Some((name, argument)) = entries(expression).next() else {
            return Ok(scalar(expression).and_then(|text| text.parse().ok()));
        };
        let arguments = argument.as_array().map_or(&[][..], Vec::as_slice);
        Ok(match (name.as_str(), arguments) {
            ("Condition", _) => self.condition(argument.as_str().unwrap_or_default())?,
            ("Fn::Not", [inner]) => self.truth(inner)?.map(|truth| !truth),
            ("Fn::And" | "Fn::Or", _) => {
                let decisive = name == "Fn::Or";
                let truths: Vec<_> =
                    arguments.iter().map(|inner| self.truth(inner)).collect::<ImportResult<_>>()?;
                if truths.contains(&Some(decisive)) {
                    Some(decisive)
                } else {
                    (!truths.contains(&None)).then_some(!decisive)
                }
            }
            ("Fn::Equals", [left, right]) => {
                let left = self.resolve(left)?;
                let right = self.resolve(right)?;
                let is_equal =
                    left == right || scalar(&left).is_some_and(|left| Some(left) == scalar(&right));
                let is_known = !unknown::is_within(&left) && !unknown::is_within(&right);
                (is_equal || is_known).then_some(is_equal)
            }
            _ => scalar(&self.resolve(expression)?).and_then(|text| text.parse().ok()),
        })
    }
}
