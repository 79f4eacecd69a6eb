//! What `Ref` and `Fn::GetAtt` give for parameters and resources.

use serde_json::Value;

use super::intrinsics::Resolver;
use super::sam::with_globals;
use crate::source::admin::import::fields::scalar;
use crate::source::admin::import::unknown::Name;
use crate::source::admin::import::{ImportResult, unknown};

/// Those that `--parameter` may set.
pub(super) const PSEUDO_PARAMETERS: [&str; 3] = ["AWS::AccountId", "AWS::Region", "AWS::StackName"];

/// Each type whose name is enough to know it: the property that names it, its service, and what comes
/// before the name in its ARN.
const NAMED: [(&str, &str, &str, &str); 9] = [
    ("AWS::SQS::Queue", "QueueName", "sqs", ""),
    ("AWS::SNS::Topic", "TopicName", "sns", ""),
    ("AWS::Kinesis::Stream", "Name", "kinesis", "stream/"),
    ("AWS::Lambda::Function", "FunctionName", "lambda", "function:"),
    ("AWS::Serverless::Function", "FunctionName", "lambda", "function:"),
    ("AWS::DynamoDB::Table", "TableName", "dynamodb", "table/"),
    ("AWS::Serverless::SimpleTable", "TableName", "dynamodb", "table/"),
    ("AWS::Events::EventBus", "Name", "events", "event-bus/"),
    ("AWS::S3::Bucket", "BucketName", "s3", ""),
];

const HINT: &str = "or import `aws cloudformation describe-stack-resources` too";

impl Resolver<'_> {
    /// A resource's properties as written, with SAM's `Globals` where they apply.
    pub fn properties(&self, id: &str) -> ImportResult<Value> {
        self.budget.step(|| Ok(self.merged_properties(&self.template["Resources"][id])))
    }

    fn merged_properties(&self, resource: &Value) -> Value {
        if resource["Type"] != "AWS::Serverless::Function" {
            return resource["Properties"].clone();
        }
        let mut globals = self.template["Globals"]["Function"].clone();
        if let Some(globals) = globals.as_object_mut() {
            let ignored = &resource["IgnoreGlobals"];
            let is_listed =
                |key: &str| ignored.as_array().is_some_and(|keys| keys.iter().any(|listed| listed == key));
            // SAM keeps these from an image, to which they do not apply.
            let is_image = resource["Properties"]["PackageType"] == "Image";
            let is_for_zip = |key: &str| ["Runtime", "Handler", "Layers"].contains(&key);
            globals.retain(|key, _| !(ignored == "*" || is_listed(key) || (is_image && is_for_zip(key))));
        }
        with_globals(&globals, &resource["Properties"])
    }

    pub fn reference(&self, name: &str) -> ImportResult<Value> {
        self.budget.step(|| {
            if name == "AWS::NoValue" {
                return Ok(Value::Null);
            }
            if let Some(value) = self.pseudo_parameter(name) {
                return Ok(value.into());
            }
            match self.template["Parameters"].get(name) {
                Some(parameter) => Ok(self.parameter(name, parameter)),
                None => self.resource(name).map(Value::from),
            }
        })
    }

    pub fn attribute(&self, id: &str, attribute: &str) -> ImportResult<Value> {
        self.budget.step(|| {
            let kind = self.kind(id);
            let named = NAMED.iter().find(|named| named.0 == kind);
            let text = match (kind, attribute, named) {
                ("AWS::S3::Bucket", "Arn", _) => {
                    format!("arn:{}:s3:::{}", self.pseudo("AWS::Partition"), self.name(id)?)
                }
                (_, "Arn" | "TopicArn", Some((_, _, service, prefix))) => {
                    self.arn(service, &format!("{prefix}{}", self.name(id)?))
                }
                (_, _, Some((_, property, ..))) if attribute == *property => self.name(id)?,
                ("AWS::DynamoDB::Table" | "AWS::DynamoDB::GlobalTable", "StreamArn", _) => {
                    let label = self.named(
                        format!("{id} stream label"),
                        format!("the label of the stream of {id}"),
                        false,
                    );
                    self.arn("dynamodb", &format!("table/{}/stream/{label}", self.name(id)?))
                }
                ("AWS::Lambda::Version", "Version", _) => self.version(id),
                ("AWS::SQS::Queue", "QueueUrl", _)
                | ("AWS::Kinesis::StreamConsumer", "ConsumerARN", _)
                | ("AWS::Lambda::Alias", "AliasArn", _)
                | ("AWS::Lambda::Version", "FunctionArn", _) => self.resource(id)?,
                ("", ..) => {
                    return Ok(self.unknown("the attribute of a resource that the template does not declare"));
                }
                _ => self.named(format!("{id} {attribute}"), format!("the {attribute} of {id}"), false),
            };
            Ok(text.into())
        })
    }

    pub fn arn(&self, service: &str, resource: &str) -> String {
        let [partition, region, account] =
            ["AWS::Partition", "AWS::Region", "AWS::AccountId"].map(|name| self.pseudo(name));
        format!("arn:{partition}:{service}:{region}:{account}:{resource}")
    }

    /// The name that CloudFormation made up as it deployed.
    pub fn generated_name(&self, id: &str) -> String {
        match self.context.stack.physical_ids.get(id) {
            // That of a queue is its URL, and that of a topic its ARN.
            Some(physical) => physical.rsplit(['/', ':']).next().unwrap_or(physical).into(),
            None => self.named(
                format!("{id} name"),
                format!("the name that CloudFormation gave {id}; {HINT}"),
                true,
            ),
        }
    }

    fn kind(&self, id: &str) -> &str {
        self.template["Resources"][id]["Type"].as_str().unwrap_or_default()
    }

    fn property(&self, id: &str, key: &str) -> ImportResult<Option<String>> {
        let value = self.resolve(&self.template["Resources"][id]["Properties"][key])?;
        Ok(scalar(&value).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    fn named(&self, name: String, meaning: String, is_word: bool) -> String {
        self.context.unknowns.add(Name::InTemplate { place: self.context.place, name }, meaning, is_word)
    }

    fn name(&self, id: &str) -> ImportResult<String> {
        let property =
            NAMED.iter().find(|named| named.0 == self.kind(id)).map_or("TableName", |named| named.1);
        if self.context.stack.physical_ids.contains_key(id) {
            return Ok(self.generated_name(id));
        }
        let Some(name) = self.property(id, property)? else { return Ok(self.generated_name(id)) };
        // Every reference must give the same text, and an anonymous unknown is new each time.
        let is_stable =
            self.context.unknowns.within(&name).iter().all(|unknown| unknown.name != Name::Anonymous);
        Ok(if is_stable { name } else { self.generated_name(id) })
    }

    fn version(&self, id: &str) -> String {
        self.named(format!("{id} number"), format!("the number of the version {id}"), true)
    }

    fn resource(&self, id: &str) -> ImportResult<String> {
        let physical = self.context.stack.physical_ids.get(id);
        let text = |value: Value| scalar(&value).unwrap_or_default();
        let property = |key| Ok::<_, String>(self.property(id, key)?.unwrap_or_default());
        let function_arn = || {
            let name = property("FunctionName")?;
            Ok::<_, String>(if name.starts_with("arn:") {
                name
            } else {
                self.arn("lambda", &format!("function:{name}"))
            })
        };
        Ok(match (self.kind(id), physical) {
            ("AWS::Lambda::Alias", _) => format!("{}:{}", function_arn()?, property("Name")?),
            (_, Some(physical)) if self.kind(id) != "AWS::Lambda::Version" => physical.clone(),
            ("AWS::Lambda::Version", _) => format!("{}:{}", function_arn()?, self.version(id)),
            ("AWS::SQS::Queue", _) => {
                let [region, suffix, account] =
                    ["AWS::Region", "AWS::URLSuffix", "AWS::AccountId"].map(|name| self.pseudo(name));
                format!("https://sqs.{region}.{suffix}/{account}/{}", self.name(id)?)
            }
            ("AWS::SNS::Topic", _) => text(self.attribute(id, "Arn")?),
            ("AWS::Kinesis::StreamConsumer", _) => {
                let created = self.named(
                    format!("{id} created"),
                    format!("the number that ends the ARN of {id}"),
                    true,
                );
                format!("{}/consumer/{}:{created}", property("StreamARN")?, property("ConsumerName")?)
            }
            ("AWS::Logs::LogGroup", _) if !property("LogGroupName")?.is_empty() => property("LogGroupName")?,
            ("AWS::SSM::Parameter", _) if !property("Name")?.is_empty() => property("Name")?,
            (kind, _) if NAMED.iter().any(|named| named.0 == kind) => self.name(id)?,
            ("", _) => match self.published_alias(id)? {
                Some(arn) => arn,
                None => {
                    text(self.unknown("the value of a Ref to something that the template does not declare"))
                }
            },
            _ => self.named(format!("{id} id"), format!("the physical ID of {id}; {HINT}"), false),
        })
    }

    /// SAM lets a template call the alias of `AutoPublishAlias` `Function.Alias`.
    fn published_alias(&self, name: &str) -> ImportResult<Option<String>> {
        let Some(id) = name.strip_suffix(".Alias") else { return Ok(None) };
        let alias = self.text(&self.properties(id)?["AutoPublishAlias"])?;
        Ok(alias.zip(scalar(&self.attribute(id, "Arn")?)).map(|(alias, arn)| format!("{arn}:{alias}")))
    }

    fn pseudo(&self, name: &str) -> String {
        self.pseudo_parameter(name).unwrap_or_default()
    }

    fn pseudo_parameter(&self, name: &str) -> Option<String> {
        if !name.starts_with("AWS::") {
            return None;
        }
        let options = self.context.options;
        let unknowns = self.context.unknowns;
        let region = options.region.as_ref().filter(|_| name == "AWS::Region");
        let given = options.parameters.get(name).or(region).map(String::as_str);
        let known = given
            .or(self.context.stack.pseudo_parameter(name))
            .or(self.implied.get(name).map(String::as_str));
        if let Some(known) = known {
            return Some(known.into());
        }
        let region = || Some(self.pseudo("AWS::Region")).filter(|region| !unknown::is_in(region));
        Some(match name {
            "AWS::Region" => {
                unknowns.exact("AWS_REGION", None, "the stack's region; or import with --region")
            }
            "AWS::AccountId" => unknowns.account(),
            "AWS::StackName" => self.named("stack name".into(), format!("the stack's name; {HINT}"), true),
            "AWS::Partition" => match region() {
                Some(region) if region.starts_with("cn-") => "aws-cn".into(),
                Some(region) if region.starts_with("us-gov-") => "aws-us-gov".into(),
                Some(_) => "aws".into(),
                None => unknowns.exact("AWS_PARTITION", Some("aws"), "the partition"),
            },
            "AWS::URLSuffix" => match region() {
                Some(region) if region.starts_with("cn-") => "amazonaws.com.cn".into(),
                Some(_) => "amazonaws.com".into(),
                None => unknowns.exact("AWS_URL_SUFFIX", Some("amazonaws.com"), "AWS's domain"),
            },
            _ => unknowns.anonymous("the value of one of the stack's pseudo parameters"),
        })
    }

    fn parameter(&self, name: &str, parameter: &Value) -> Value {
        let kind = parameter["Type"].as_str().unwrap_or_default();
        // What is passed for such a parameter is only the name under which its value is stored.
        let is_stored = kind.starts_with("AWS::SSM::Parameter::Value");
        let given = self.context.options.parameters.get(name).filter(|_| !is_stored);
        let value = match (given, self.context.stack.parameters.get(name)) {
            (Some(given), _) => Some(given.clone()),
            (None, Some(deployed)) => deployed.clone(),
            (None, None) if is_stored || self.context.stack.lacks_parameters() => None,
            (None, None) => scalar(&parameter["Default"]).inspect(|_| {
                self.defaults.borrow_mut().insert(name.into());
            }),
        };
        match value {
            Some(list) if kind.contains("List") => list.split(',').map(str::trim).collect(),
            Some(value) => value.into(),
            None => {
                let how = match () {
                    () if is_stored => ", which is in Parameter Store",
                    () if self.context.stack.lacks_parameters() => {
                        "; or import with --parameter, or `aws cloudformation describe-stacks` too"
                    }
                    () => "; or import with --parameter",
                };
                // The prefix keeps a parameter such as `User` or `Path` from reading the shell's own variable.
                self.named(format!("parameter {name}"), format!("the parameter {name}{how}"), false).into()
            }
        }
    }
}
