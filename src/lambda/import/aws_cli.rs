//! What the AWS CLI prints about mappings, functions and sources.

use serde_json::{Map, Value};

use super::found::{Found, FoundFunction, FoundMapping, FunctionId, MappingOrigin};
use super::source::ImportedSource;
use crate::source::Registry;
use crate::source::admin::import::ImportResult;
use crate::source::admin::import::fields::LambdaFields;

const EXPECTED: &str = "expected a SAM or CloudFormation template, a serverless.yml, or the output of `aws lambda` \
    get-event-source-mapping, list-event-source-mappings, get-function, get-function-configuration or list-functions, \
    or of `aws mq describe-broker`";

pub(super) fn read(value: &Value, registry: Registry, found: &mut Found) -> ImportResult<()> {
    if let Some(arn) = ImportedSource::all(registry).find_map(|source| source.import.described_in(value)) {
        found.descriptions.insert(arn.into(), value.clone());
        return Ok(());
    }
    if ["NextToken", "NextMarker"]
        .iter()
        .any(|key| value[key].as_str().is_some_and(|token| !token.is_empty()))
    {
        found.report.lacks("this is one page of a longer list".into());
    }
    read_item(value, false, found)
}

fn read_item(value: &Value, is_listed: bool, found: &mut Found) -> ImportResult<()> {
    let list = value.get("EventSourceMappings").or(value.get("Functions")).unwrap_or(value);
    if let Some(items) = list.as_array() {
        return items.iter().try_for_each(|item| read_item(item, true, found));
    }
    let map = list.as_object().ok_or(EXPECTED)?;
    let has = |keys: &[&str]| keys.iter().any(|key| map.contains_key(*key));
    if has(&["EventSourceArn", "SelfManagedEventSource", "UUID"]) {
        found.mappings.push(mapping(map, is_listed)?);
    } else if let Some(configuration) = list["Configuration"].as_object() {
        let mut function = function(configuration)?;
        let reserved = list["Concurrency"]["ReservedConcurrentExecutions"].clone();
        function.fields.0.insert("ReservedConcurrentExecutions".into(), reserved);
        found.functions.push(function);
    } else if has(&["FunctionName", "FunctionArn"]) && has(&["Timeout", "Handler", "Runtime", "PackageType"])
    {
        found.functions.push(function(map)?);
    } else {
        return Err(EXPECTED.into());
    }
    Ok(())
}

fn id(fields: &LambdaFields) -> ImportResult<FunctionId> {
    let address = fields.text("FunctionArn")?.or(fields.text("FunctionName")?);
    Ok(FunctionId::parse(&address.unwrap_or_default()))
}

fn mapping(map: &Map<String, Value>, is_listed: bool) -> ImportResult<FoundMapping> {
    let fields = LambdaFields(map.clone());
    let mut doubts = Vec::new();
    let may_hide_filters = is_listed && fields.has("KMSKeyArn") && !fields.has("FilterCriteria");
    if may_hide_filters {
        doubts.push("its filters are encrypted, and a list leaves them out; import it from `get-event-source-mapping`".into());
    } else if fields.has("FilterCriteriaError") {
        doubts.push("Lambda could not decrypt its filters; add them as `filters`".into());
    }
    Ok(FoundMapping::new(id(&fields)?, fields, MappingOrigin::Lambda, doubts))
}

fn function(map: &Map<String, Value>) -> ImportResult<FoundFunction> {
    let fields = LambdaFields(map.clone());
    let mut id = id(&fields)?;
    // A published version is not `$LATEST`, even where its ARN has no qualifier.
    let version = fields.text("Version")?.filter(|version| version != "$LATEST");
    id.qualifier = id.qualifier.or(version);
    Ok(FoundFunction { id, fields, declared: None })
}
