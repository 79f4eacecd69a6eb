//! Finding the folder of a function's code.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::lambda::import::runtime::LambdaRuntime;
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{ImportResult, unknown};

/// The inner error says why there is none. `base` is the template's own folder.
pub(super) fn folder(
    id: &str,
    resource: &Value,
    fields: &LambdaFields,
    base: &Path,
) -> ImportResult<Result<String, &'static str>> {
    let metadata = &resource["Metadata"];
    let is_sam = resource["Type"] == "AWS::Serverless::Function";
    if fields.text("PackageType")?.is_some_and(|kind| kind == "Image") {
        return Ok(Err("it is in a container image"));
    }
    if fields.has("InlineCode") || fields.0.get("Code").is_some_and(|code| code.get("ZipFile").is_some()) {
        return Ok(Err("it is inline in the template"));
    }
    let code = fields.get(if is_sam { "CodeUri" } else { "Code" })?;
    // The CDK records where it staged the code. `sam build` takes the template's folder by default.
    let path = match code.and_then(Value::as_str).or(metadata["aws:asset:path"].as_str()) {
        Some(path) => path.trim(),
        None if code.is_none() && is_sam => ".",
        None => return Ok(Err("it is in S3")),
    };
    let is_archive = [".zip", ".jar"].iter().any(|ending| path.to_lowercase().ends_with(ending));
    let is_compiled = fields
        .text("Runtime")?
        .and_then(|name| LambdaRuntime::parse(&name))
        .is_some_and(LambdaRuntime::is_compiled);
    let is_built = metadata.get("SamResourceId").is_some() && path == id;
    let needs_build = is_sam && !is_built && (is_compiled || metadata.get("BuildMethod").is_some());
    Ok(match () {
        () if unknown::is_in(path) => Err("its path is unknown"),
        () if path.contains("://") => Err("it is in S3"),
        () if is_archive => Err("it is in an archive"),
        () if needs_build => Err("it must be built (after `sam build`, import .aws-sam/build/template.yaml)"),
        () => Ok(tidy(&base.join(path.replace('\\', "/")))),
    })
}

/// `..` stays, since the folder before it may be a link.
fn tidy(path: &Path) -> String {
    let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into() }
}
