//! A CloudFormation template, with or without SAM's resources.

mod code;
mod conditions;
mod intrinsics;
mod references;
mod sam;

use std::collections::BTreeMap;

use serde_json::Value;

use super::TemplateContext;
use super::found::{Declared, Found, FoundFunction, FoundMapping, FunctionId, MappingOrigin};
use super::source::ImportedSource;
use crate::source::admin::import::fields::{LambdaFields, entries, scalar};
use crate::source::admin::import::{ImportResult, unknown};
use intrinsics::Resolver;

/// What is read of a function. The rest, such as its policies, is never resolved.
const FUNCTION_PROPERTIES: &str = "AutoPublishAlias Code CodeUri Environment Events FileSystemConfigs Handler \
    ImageConfig InlineCode Layers LoggingConfig MemorySize PackageType ReservedConcurrentExecutions Runtime Timeout \
    VpcConfig";

const DEFAULTS: [(&str, u32); 2] = [("Timeout", 3), ("MemorySize", 128)];

/// A key of a resource's `Metadata`, under which `serverless` says what a template cannot.
pub(super) const HINTS: &str = "Pollwright::Hints";

/// Returns the names that `--parameter` may set.
pub(super) fn read(
    template: &Value,
    context: TemplateContext,
    found: &mut Found,
) -> ImportResult<Vec<String>> {
    read_with(template, context, BTreeMap::new(), found)
}

/// `implied` has the values of pseudo parameters that the template's tool would choose.
pub(super) fn read_with(
    template: &Value,
    context: TemplateContext,
    implied: BTreeMap<&'static str, String>,
    found: &mut Found,
) -> ImportResult<Vec<String>> {
    let resolver = Resolver::new(template, context, implied);
    for name in macros(template) {
        let note =
            format!("what the macro {name} changes is not carried over; import the processed template");
        found.report.lacks(context.document.blame(&note));
    }
    let mut aliases = Vec::new();
    let first_function = found.functions.len();
    for (id, resource) in entries(&template["Resources"]) {
        let read = read_resource(&resolver, id, resource, found);
        aliases.extend(read.map_err(|problem| format!("{id}: {problem}"))?);
    }
    for function in &mut found.functions[first_function..] {
        let own = aliases.iter().filter(|alias| alias.is_same_function(&function.id));
        if let Some(declared) = &mut function.declared {
            declared.aliases.extend(own.filter_map(|alias| alias.qualifier.clone()));
        }
    }
    let defaults = resolver.defaults_used();
    if !defaults.is_empty() {
        let note = format!(
            "these parameters have their defaults; pass --parameter for any that you override: {}",
            defaults.join(", ")
        );
        found.report.notes.push(context.document.blame(&note));
    }
    let declared = entries(&template["Parameters"]).map(|(name, _)| name.clone());
    Ok(declared.chain(references::PSEUDO_PARAMETERS.map(String::from)).collect())
}

/// The macros that may rewrite any part of the template. AWS's own transforms hide nothing that is read here.
fn macros(template: &Value) -> impl Iterator<Item = &str> {
    let listed = ["Transform", "Fn::Transform"].into_iter().filter_map(|key| template.get(key));
    let all = listed.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let names = all.filter_map(|value| value.get("Name").unwrap_or(value).as_str());
    names.filter(|&name| !name.starts_with("AWS::") || name == "AWS::Include")
}

/// Returns the resource's ARN if it is an alias or a version of the template's own code.
fn read_resource(
    resolver: &Resolver,
    id: &str,
    resource: &Value,
    found: &mut Found,
) -> ImportResult<Option<FunctionId>> {
    let mut doubts = Vec::new();
    if let Some(condition) = resource["Condition"].as_str() {
        match resolver.condition(condition)? {
            Some(true) => {}
            Some(false) => return Ok(None),
            None => doubts.push(format!(
                "it exists only under the condition {condition}, which these files do not decide"
            )),
        }
    }
    let has_macro = resource.get("Fn::Transform").is_some();
    if has_macro {
        doubts.push(format!("a macro adds to {id}, and macros are not expanded"));
    }
    let properties = &resource["Properties"];
    match resource["Type"].as_str().unwrap_or_default() {
        "AWS::Serverless::Function" | "AWS::Lambda::Function" => {
            function(resolver, id, resource, &doubts, found)?
        }
        "AWS::Lambda::EventSourceMapping" => {
            let Value::Object(fields) = resolver.resolve(properties)? else {
                found.report.lacks(format!("{id}: skipped, since its properties are unknown"));
                return Ok(None);
            };
            let fields = LambdaFields(fields);
            let function = FunctionId::parse(&fields.text("FunctionName")?.ok_or("it has no FunctionName")?);
            let service = resource["Metadata"][HINTS]["service"].as_str().map(Into::into);
            let origin = MappingOrigin::Template { logical_id: id.into(), service };
            found.mappings.push(FoundMapping::new(function, fields, origin, doubts));
        }
        "AWS::Lambda::Alias" | "AWS::Lambda::Version" => {
            // A number is a version that was published earlier.
            let version = scalar(&resolver.resolve(&properties["FunctionVersion"])?);
            let is_current = version.is_none_or(|version| version == "$LATEST" || unknown::is_in(&version));
            return Ok(scalar(&resolver.reference(id)?)
                .filter(|_| is_current)
                .map(|arn| FunctionId::parse(&arn)));
        }
        "AWS::Serverless::Application" | "AWS::CloudFormation::Stack" => {
            found
                .report
                .lacks(format!("{id}: skipped, since it is a nested stack; import its template by itself"));
        }
        kind if id.starts_with("Fn::") || (has_macro && kind.is_empty()) => {
            found.report.lacks(format!("{id}: skipped, since macros and loops are not expanded"))
        }
        kind => describe_source(resolver, id, kind, found)?,
    }
    Ok(None)
}

/// Notes what a resource says of a source, such as a broker's engine.
fn describe_source(resolver: &Resolver, id: &str, kind: &str, found: &mut Found) -> ImportResult<()> {
    let mut described =
        ImportedSource::all(resolver.context.registry).filter_map(|it| it.import.described_by());
    let Some((_, property)) = described.find(|(known, _)| *known == kind) else { return Ok(()) };
    let value = resolver.resolve(&resolver.template["Resources"][id]["Properties"][property])?;
    let arn = scalar(&resolver.attribute(id, "Arn")?).unwrap_or_default();
    found.descriptions.entry(arn).or_insert_with(|| serde_json::json!({ property: value }));
    Ok(())
}

fn function(
    resolver: &Resolver,
    id: &str,
    resource: &Value,
    doubts: &[String],
    found: &mut Found,
) -> ImportResult<()> {
    let properties = resolver.properties(id)?;
    let mut fields = LambdaFields::default();
    for key in FUNCTION_PROPERTIES.split_whitespace() {
        if let Some(value) = properties.get(key) {
            fields.0.insert(key.into(), resolver.resolve(value)?);
        }
    }
    for (key, default) in DEFAULTS {
        if !fields.has(key) {
            fields.0.insert(key.into(), default.into());
        }
    }
    let mut doubts = doubts.to_vec();
    let globals = &resolver.template["Globals"];
    let inherits = resource["Type"] == "AWS::Serverless::Function";
    if properties.get("Fn::Transform").or(globals.get("Fn::Transform").filter(|_| inherits)).is_some() {
        doubts.push("a macro adds to its function's properties, and macros are not expanded".into());
    }
    let arn = scalar(&resolver.attribute(id, "Arn")?).unwrap_or_default();
    let alias = fields.text("AutoPublishAlias")?;
    let target = FunctionId::parse(&alias.as_ref().map_or(arn.clone(), |alias| format!("{arn}:{alias}")));
    let mut notes = sam::read_events(resolver, id, &fields, &target, &doubts, found)?;

    let hints = &resource["Metadata"][HINTS];
    notes.extend(hints["notes"].as_array().into_iter().flatten().filter_map(scalar));
    let labels = [Some(id.to_owned()), scalar(&hints["key"])].into_iter().flatten().collect();
    let aliases = alias.into_iter().chain(scalar(&hints["alias"])).collect();
    let folder = code::folder(id, resource, &fields, &resolver.context.document.folder)?;
    let declared = Some(Declared { labels, aliases, folder, notes });
    found.functions.push(FoundFunction { id: FunctionId::parse(&arn), fields, declared });
    Ok(())
}
