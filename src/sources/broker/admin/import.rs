//! A Lambda mapping of a queue in Amazon MQ, as settings.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::BrokerAdmin;
use crate::aws::Arn;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::{LambdaFields, Maybe, scalar};
use crate::source::admin::import::unknown::{self, Name};
use crate::source::admin::import::{DESCRIPTION, ImportResult, MappingImport, TemplateEvent};

const ACCESS: &str = "SourceAccessConfigurations";
const VIRTUAL_HOST: &str = "VIRTUAL_HOST";
const BASIC_AUTH: &str = "BASIC_AUTH";

const NO_ENGINE: &str = "its ARN does not say whether the broker is RabbitMQ or ActiveMQ; import the output of \
    `aws mq describe-broker` too, and for a template pass the broker's ARN with --parameter";

/// How Lambda's mappings treat one of Amazon MQ's engines.
pub(crate) struct LambdaEngine {
    /// The most calls at once.
    pub concurrency: i64,
    /// Whether a mapping can have a `VIRTUAL_HOST`.
    pub has_virtual_hosts: bool,
    /// The deliveries after which a message that keeps failing is dead-lettered, if Lambda limits them.
    pub deliveries: Option<u32>,
}

impl<B: BrokerAdmin> MappingImport for B {
    fn service(&self) -> &'static str {
        "mq"
    }

    fn is_likely(&self, fields: &LambdaFields) -> bool {
        fields.has("Queues")
    }

    fn doubt(&self, fields: &LambdaFields) -> Option<&'static str> {
        let engine = fields.text(&format!("{DESCRIPTION}.EngineType")).ok().flatten();
        let is_this = match engine.filter(|engine| !unknown::is_in(engine)) {
            Some(engine) => engine.eq_ignore_ascii_case(B::PRODUCT),
            None => B::IN_LAMBDA.has_virtual_hosts && matches!(access(fields, VIRTUAL_HOST), Ok(Some(_))),
        };
        (!is_this).then_some(NO_ENGINE)
    }

    fn template_event(&self) -> TemplateEvent {
        TemplateEvent { sam_type: "MQ", sam_property: "Broker", serverless: self.broker().protocol.key }
    }

    fn serverless_defaults(&self) -> Value {
        json!({ DESCRIPTION: { "EngineType": B::PRODUCT }, ACCESS: [] })
    }

    fn serverless_setting(&self, key: &str, value: &Value, fields: &mut Value) -> bool {
        let kind = match key {
            "queue" => {
                fields["Queues"] = json!([value]);
                return true;
            }
            "basicAuthArn" => BASIC_AUTH,
            "virtualHost" => VIRTUAL_HOST,
            _ => return false,
        };
        fields[ACCESS].as_array_mut().map(|all| all.push(json!({ "Type": kind, "URI": value }))).is_some()
    }

    fn described_by(&self) -> Option<(&'static str, &'static str)> {
        Some(("AWS::AmazonMQ::Broker", "EngineType"))
    }

    fn described_in<'a>(&self, output: &'a Value) -> Option<&'a str> {
        output["BrokerArn"].as_str()
    }

    fn own_fields(&self) -> &'static [&'static str] {
        // SAM's last two only shape the function's role.
        &["Queues", ACCESS, DESCRIPTION, "SecretsManagerKmsKeyId", "DynamicPolicyName"]
    }

    fn queue_in(&self, fields: &LambdaFields) -> String {
        let virtual_host = access(fields, VIRTUAL_HOST).ok().flatten().unwrap_or("/".into());
        format!("{}::{virtual_host}", queue(fields).unwrap_or_default())
    }

    fn write(&self, draft: &mut Draft, fields: &LambdaFields, arn: &str, _: &str) -> ImportResult<()> {
        let protocol = self.broker().protocol;
        if let Maybe::Unknown(_) = fields.list(ACCESS)? {
            draft
                .doubts
                .push(format!("its {ACCESS} are unknown; check its `secret`, and any virtual host in `url`"));
        }
        let virtual_host = access(fields, VIRTUAL_HOST)?.filter(|name| name != "/");
        let secret = access(fields, BASIC_AUTH)?;
        let secret = secret.unwrap_or_else(|| draft.unknown("the ARN of the secret with the broker's login"));
        let url = url(draft, fields, arn, protocol.tls, virtual_host);
        let mut table = vec![("url", url), ("queue", queue(fields)?), ("secret", secret)];
        if Arn::parse(arn).is_some() && !unknown::is_in(arn) {
            table.push(("arn", arn.into()));
        }
        draft.inline_table(protocol.key, &table);
        match B::IN_LAMBDA.deliveries {
            Some(deliveries) => draft.plain("max_attempts", deliveries),
            None => draft.note(
                "retries here do not count toward the queue's delivery limit, so a message that keeps failing is \
                 retried for ever; set `dead_letter` and `max_attempts`",
            ),
        }
        Ok(())
    }

    fn default_batch_size(&self) -> i64 {
        100
    }

    fn default_batching_window(&self) -> Option<&'static str> {
        Some("500ms")
    }

    fn fixed_concurrency(&self) -> Option<i64> {
        Some(B::IN_LAMBDA.concurrency)
    }

    fn scaling(&self) -> &'static str {
        "Lambda made a fixed number of calls at once"
    }

    fn readers_compete(&self) -> bool {
        true
    }
}

fn queue(fields: &LambdaFields) -> ImportResult<String> {
    match fields.list("Queues")? {
        Maybe::Known([queue]) => scalar(queue).ok_or("Queues has no queue's name".into()),
        Maybe::Known(_) => Err("Queues must name exactly one queue".into()),
        Maybe::Unknown(text) => Ok(text),
    }
}

/// The `URI` of the access configuration of this type.
fn access(fields: &LambdaFields, kind: &str) -> ImportResult<Option<String>> {
    let Maybe::Known(all) = fields.list(ACCESS)? else { return Ok(None) };
    let Some(found) = all.iter().find(|configuration| configuration["Type"] == kind) else { return Ok(None) };
    scalar(&found["URI"]).map(Some).ok_or(format!("its {kind} has no URI"))
}

/// The broker's endpoints for this scheme, or else a variable.
fn url(
    draft: &Draft,
    fields: &LambdaFields,
    arn: &str,
    (scheme, port): (&str, u16),
    virtual_host: Option<String>,
) -> String {
    let instances = fields.0.get(DESCRIPTION).and_then(|broker| broker["BrokerInstances"].as_array());
    let endpoints =
        instances.into_iter().flatten().filter_map(|instance| instance["Endpoints"].as_array()).flatten();
    let endpoints =
        endpoints.filter_map(Value::as_str).filter(|url| url.starts_with(&format!("{scheme}://")));
    let path = virtual_host.map(|name| match unknown::is_in(&name) {
        true => format!("/{name}"),
        false => format!("/{}", utf8_percent_encode(&name, NON_ALPHANUMERIC))
            .replace("%2D", "-")
            .replace("%5F", "_"),
    });
    let path = path.unwrap_or_default();
    let urls: Vec<_> =
        endpoints.map(|endpoint| format!("{}{path}", endpoint.trim_end_matches('/'))).collect();
    if !urls.is_empty() {
        return urls.join(",");
    }
    let shown_path = if unknown::is_in(&path) { "/VIRTUAL_HOST" } else { &path };
    let meaning = format!(
        "the broker's URL, as {scheme}://HOST:{port}{shown_path}; or import `aws mq describe-broker` too"
    );
    draft.unknowns().add(
        Name::OfSource { source: format!("{arn}{path}"), name: "broker url" },
        meaning,
        false,
    )
}
