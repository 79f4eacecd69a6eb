//! What `aws cloudformation` prints about a deployed stack: the names and parameters that its template lacks.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::aws::Arn;
use crate::source::admin::import::ImportResult;

#[derive(Default)]
pub(super) struct Stack {
    arn: Option<String>,
    /// By logical ID.
    pub physical_ids: BTreeMap<String, String>,
    /// `None` is a value that `NoEcho` hides.
    pub parameters: BTreeMap<String, Option<String>>,
    /// Whether `describe-stacks` was read, which alone lists the parameters.
    has_parameters: bool,
}

impl Stack {
    /// Returns whether the value describes a stack.
    pub fn read(&mut self, value: &Value) -> ImportResult<bool> {
        let keys = ["StackResources", "StackResourceSummaries", "Stacks"];
        let Some(items) = keys.iter().find_map(|key| value[key].as_array()) else { return Ok(false) };
        self.has_parameters |= value["Stacks"].is_array();
        let several = || Err("it describes a second stack; import one stack at a time".into());
        for item in items {
            if let Some(arn) = item["StackId"].as_str()
                && self.arn.get_or_insert_with(|| arn.into()) != arn
            {
                return several();
            }
            if let (Some(logical), Some(physical)) =
                (item["LogicalResourceId"].as_str(), item["PhysicalResourceId"].as_str())
                && self.physical_ids.entry(logical.into()).or_insert_with(|| physical.into()) != physical
            {
                return several();
            }
            for parameter in item["Parameters"].as_array().into_iter().flatten() {
                let Some(name) = parameter["ParameterKey"].as_str() else { continue };
                let value = parameter["ResolvedValue"].as_str().or(parameter["ParameterValue"].as_str());
                self.parameters.insert(name.into(), value.filter(|&value| value != "****").map(Into::into));
            }
        }
        Ok(true)
    }

    pub fn is_described(&self) -> bool {
        self.arn.is_some() || !self.physical_ids.is_empty()
    }

    /// The names are then a real deploy's, which a default may contradict.
    pub fn lacks_parameters(&self) -> bool {
        self.is_described() && !self.has_parameters
    }

    pub fn pseudo_parameter(&self, name: &str) -> Option<&str> {
        let arn = self.arn.as_deref()?;
        match name {
            "AWS::Region" => Some(Arn::parse(arn)?.region),
            "AWS::AccountId" => Some(Arn::parse(arn)?.account),
            "AWS::StackName" => Arn::parse(arn)?.resource.split('/').nth(1),
            "AWS::StackId" => Some(arn),
            _ => None,
        }
    }
}
