//! The calls made for every record skip most of the SDK. No emulator checks a signature, so each of those
//! requests is compared here with the one that a plain SDK client makes of the same input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::{AppName, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, MessageSystemAttributeName};
use aws_smithy_async::time::StaticTimeSource;
use aws_smithy_runtime_api::client::connection::{CaptureSmithyConnection, ConnectionMetadata};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_types::DateTime;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::date_time::Format;
use aws_types::sdk_config::Builder;
use aws_types::service_config::{LoadServiceConfig, ServiceConfigKey};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use pollwright::sim::Sim;
use pollwright::{StartingPosition, Stream, TableStream, Worker};
use serde_json::{Value, json};

use crate::support::*;

const DIRECT: [&str; 4] = [
    "AmazonSQS.DeleteMessageBatch",
    "AmazonSQS.ReceiveMessage",
    "DynamoDBStreams_20120810.GetRecords",
    "Kinesis_20131202.GetRecords",
];
/// Unsigned, and only for telling the SDK's own retries apart, which are off.
const RETRY_HEADERS: [&str; 2] = ["amz-sdk-invocation-id", "amz-sdk-request"];

#[derive(Debug, PartialEq)]
struct Sent {
    line: String,
    headers: BTreeMap<String, String>,
    body: String,
}

impl Sent {
    fn of(request: &HttpRequest) -> Self {
        let headers = request.headers().iter().filter(|(name, _)| !RETRY_HEADERS.contains(name));
        Self {
            line: format!("{} {}", request.method(), request.uri()),
            headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
            body: String::from_utf8(request.body().bytes().unwrap().into()).unwrap(),
        }
    }
}

/// The simulator as the AWS of any region, whose clock may be ahead. It notes each request that it accepts.
#[derive(Debug, Clone)]
struct Witness {
    sim: Sim,
    region: &'static str,
    ahead: Duration,
    seen: Arc<Mutex<Vec<(SystemTime, Sent)>>>,
}

impl Witness {
    fn new(region: &'static str, ahead: Duration) -> Self {
        Self { sim: Sim::new(), region, ahead, seen: Arc::default() }
    }

    fn client(&self) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(self.clone());
        http_client_fn(move |_, _| connector.clone())
    }

    fn arn_of(&self, service: &str) -> String {
        let partition = match self.region {
            "cn-north-1" => "aws-cn",
            "us-gov-west-1" => "aws-us-gov",
            _ => "aws",
        };
        format!("arn:{partition}:{service}:{}:", self.region)
    }

    /// Moves the ARNs in `text` to this region, or back to the simulator's.
    fn translate(&self, text: &[u8], is_reply: bool) -> String {
        ["sqs", "kinesis", "dynamodb"].iter().fold(String::from_utf8_lossy(text).into(), |text, service| {
            let [own, sims] = [self.arn_of(service), format!("arn:aws:{service}:us-east-1:")];
            if is_reply { text.replace(&sims, &own) } else { text.replace(&own, &sims) }
        })
    }
}

impl HttpConnector for Witness {
    fn call(&self, mut request: HttpRequest) -> HttpConnectorFuture {
        let now = self.sim.sdk_config().time_source().unwrap().now() + self.ahead;
        let date = DateTime::from(now);
        let signed_at = request.headers().get("x-amz-date").unwrap().parse::<jiff::Timestamp>().unwrap();
        if signed_at.as_second().abs_diff(date.secs()) > 300 {
            let refusal = json!({ "__type": "InvalidSignatureException" }).to_string();
            let mut response = HttpResponse::new(400.try_into().unwrap(), refusal.into());
            response
                .headers_mut()
                .insert("date", DateTime::from_secs(date.secs()).fmt(Format::HttpDate).unwrap());
            return HttpConnectorFuture::ready(Ok(response));
        }
        self.seen.lock().push((now, Sent::of(&request)));
        *request.body_mut() = self.translate(request.body().bytes().unwrap(), false).into();
        let witness = self.clone();
        HttpConnectorFuture::new(async move {
            let mut response = witness.sim.call(request).await?;
            let body = response.take_body().collect().await.unwrap().to_bytes();
            response.headers_mut().remove("content-length");
            *response.body_mut() = witness.translate(&body, true).into();
            Ok(response)
        })
    }
}

/// What an SDK client sends at `time`, for the input that `ours` has.
async fn the_sdks(config: &SdkConfig, time: SystemTime, ours: &Sent) -> Sent {
    #[derive(Debug, Clone, Default)]
    struct Catcher(Arc<Mutex<Option<Sent>>>);
    impl HttpConnector for Catcher {
        fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
            *self.0.lock() = Some(Sent::of(&request));
            HttpConnectorFuture::ready(Ok(HttpResponse::new(400.try_into().unwrap(), "".into())))
        }
    }
    let catcher = Catcher::default();
    let connector = SharedHttpConnector::new(catcher.clone());
    let config = (config.to_builder().time_source(StaticTimeSource::new(time)))
        .retry_config(RetryConfig::disabled())
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .build();
    let input: Value = serde_json::from_str(&ours.body).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let number = |name: &str| input[name].as_i64().unwrap() as i32;
    match &*ours.headers["x-amz-target"] {
        "AmazonSQS.ReceiveMessage" => {
            let call =
                (aws_sdk_sqs::Client::new(&config).receive_message().queue_url(text(&input["QueueUrl"])))
                    .max_number_of_messages(number("MaxNumberOfMessages"))
                    .wait_time_seconds(number("WaitTimeSeconds"))
                    .visibility_timeout(number("VisibilityTimeout"))
                    .message_system_attribute_names(MessageSystemAttributeName::All)
                    .message_attribute_names("All");
            drop(call.send().await);
        }
        "AmazonSQS.DeleteMessageBatch" => {
            let entries = input["Entries"].as_array().unwrap().iter().map(|entry| {
                let builder = DeleteMessageBatchRequestEntry::builder().id(text(&entry["Id"]));
                builder.receipt_handle(text(&entry["ReceiptHandle"])).build().unwrap()
            });
            let call =
                aws_sdk_sqs::Client::new(&config).delete_message_batch().queue_url(text(&input["QueueUrl"]));
            drop(call.set_entries(Some(entries.collect())).send().await);
        }
        "Kinesis_20131202.GetRecords" => {
            let call =
                aws_sdk_kinesis::Client::new(&config).get_records().stream_arn(text(&input["StreamARN"]));
            drop(call.shard_iterator(text(&input["ShardIterator"])).limit(number("Limit")).send().await);
        }
        _ => {
            let call = aws_sdk_dynamodbstreams::Client::new(&config).get_records();
            drop(call.shard_iterator(text(&input["ShardIterator"])).limit(number("Limit")).send().await);
        }
    }
    catcher.0.lock().take().expect("the SDK sends the request")
}

/// Runs a worker on all three sources, checks each direct call, and returns one of each kind.
async fn compare(witness: Witness, adjust: impl FnOnce(Builder) -> Builder) -> BTreeMap<String, Sent> {
    let sim = &witness.sim;
    let mut config = sim.sdk_config().into_builder().region(Region::new(witness.region));
    config.set_endpoint_url(None);
    let config = adjust(config).http_client(witness.client()).build();
    let queue = sim.queue("jobs");
    ["a", "b \"ü\"", "c"].into_iter().for_each(|body| drop(queue.send(body)));
    sim.stream("clicks", 1).put("key", "d");
    sim.table("orders", 1).put(&json!({ "id": "e" }));
    let calls = Calls::default();
    let start = StartingPosition::TrimHorizon;
    let worker = Worker::new()
        .map(pollwright::Queue::new("jobs"), calls.handler(succeed))
        .map(Stream::new("clicks").consumer("a").starting_position(start.clone()), calls.handler(succeed))
        .map(TableStream::new("orders").consumer("b").starting_position(start), calls.handler(succeed));
    let worker = sim.start_rigged(worker, config.clone(), Arc::new(|task| task)).await.unwrap();
    tokio::time::timeout(secs(120), calls.reach(5)).await.expect("each source delivers its records");
    queue.drained().await;
    worker.shutdown().await.unwrap();

    let mut kinds = BTreeMap::new();
    let seen = std::mem::take(&mut *witness.seen.lock());
    for (time, ours) in seen.into_iter().filter(|(_, sent)| DIRECT.contains(&&*sent.headers["x-amz-target"]))
    {
        assert_eq!(ours, the_sdks(&config, time, &ours).await);
        kinds.insert(ours.headers["x-amz-target"].clone(), ours);
    }
    assert_eq!(kinds.keys().map(String::as_str).collect::<BTreeSet<_>>(), DIRECT.into());
    kinds
}

fn in_region(region: &'static str) -> Witness {
    Witness::new(region, Duration::ZERO)
}

#[tokio::test(start_paused = true)]
async fn requests_equal_the_sdks_in_each_partition_with_fips_and_dual_stack() {
    for (region, is_fips, is_dual_stack, host) in [
        ("us-east-1", false, false, "sqs.us-east-1.amazonaws.com"),
        ("eu-west-2", false, true, "sqs.eu-west-2.api.aws"),
        ("us-west-2", true, false, "sqs-fips.us-west-2.amazonaws.com"),
        ("us-east-2", true, true, "sqs-fips.us-east-2.api.aws"),
        ("us-gov-west-1", true, false, "sqs.us-gov-west-1.amazonaws.com"),
        ("cn-north-1", false, false, "sqs.cn-north-1.amazonaws.com.cn"),
    ] {
        let sent =
            compare(in_region(region), |config| config.use_fips(is_fips).use_dual_stack(is_dual_stack)).await;
        assert_eq!(sent[DIRECT[1]].line, format!("POST https://{host}/"));
        assert!(sent[DIRECT[3]].line.contains(".data-kinesis"), "{}", sent[DIRECT[3]].line);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_equal_the_sdks_with_an_endpoint_for_all_services_or_for_each() {
    let sent =
        compare(in_region("eu-west-1"), |config| config.endpoint_url("http://localhost:4566/a%20b")).await;
    assert!(sent.values().all(|sent| sent.line.starts_with("POST http://localhost:4566/a%20b")));

    #[derive(Debug)]
    struct EachServices;
    impl LoadServiceConfig for EachServices {
        fn load_config(&self, key: ServiceConfigKey<'_>) -> Option<String> {
            let host = key.service_id().replace(' ', "-").to_lowercase();
            (key.env() == "AWS_ENDPOINT_URL").then(|| format!("https://{host}.localhost:8443"))
        }
    }
    let sent = compare(in_region("eu-west-1"), |config| config.service_config(EachServices)).await;
    assert_eq!(sent[DIRECT[2]].line, "POST https://dynamodb-streams.localhost:8443/");
}

#[tokio::test(start_paused = true)]
async fn requests_equal_the_sdks_with_a_session_token_and_an_application_name() {
    let session = Credentials::new("ASIAKEY", "se/cr+et", Some("to/ken==".into()), None, "tests");
    let sent = compare(in_region("ap-south-1"), |config| {
        config
            .credentials_provider(SharedCredentialsProvider::new(session))
            .app_name(AppName::new("shop").unwrap())
    });
    assert!(sent.await.values().all(|sent| sent.headers["x-amz-security-token"] == "to/ken=="));
}

#[tokio::test(start_paused = true)]
async fn under_a_skewed_clock_requests_equal_those_of_an_sdk_whose_clock_is_right() {
    // More than a day, so that the date in the signature's scope differs too.
    compare(Witness::new("us-east-1", secs(30 * 60 * 60)), |config| config).await;
}

/// Gives one reply of its own to the first receive, and notes whether its connection is then given up.
#[derive(Debug, Clone)]
struct Spoiler {
    sim: Sim,
    reply: Arc<Mutex<Option<HttpResponse>>>,
    is_poisoned: Arc<AtomicBool>,
}

impl HttpConnector for Spoiler {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let is_receive = request.headers().get("x-amz-target") == Some(DIRECT[1]);
        let Some(reply) = self.reply.lock().take_if(|_| is_receive) else { return self.sim.call(request) };
        let request = request.try_into_http1x().unwrap();
        let is_poisoned = Arc::clone(&self.is_poisoned);
        request.extensions().get::<CaptureSmithyConnection>().unwrap().set_connection_retriever(move || {
            let is_poisoned = Arc::clone(&is_poisoned);
            let poison = move || is_poisoned.store(true, Relaxed);
            Some(ConnectionMetadata::builder().proxied(false).poison_fn(poison).build())
        });
        HttpConnectorFuture::ready(Ok(reply))
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_given_up_after_a_servers_error_or_a_broken_reply_but_not_after_a_throttle() {
    let reset = Err::<hyper::body::Frame<bytes::Bytes>, _>(std::io::Error::other("reset"));
    for (status, body, poisons, reason) in [
        (502, "<html>Bad gateway</html>".into(), true, "a proxy may have sent it"),
        (
            200,
            SdkBody::from_body_1_x(StreamBody::new(futures_util::stream::iter([reset]))),
            true,
            "stay invisible",
        ),
        (503, r#"{"__type":"ThrottlingException"}"#.into(), false, "ThrottlingException"),
    ] {
        let logs = Logs::capture();
        let rig = Rig::standard();
        let reply = Arc::new(Mutex::new(Some(HttpResponse::new(status.try_into().unwrap(), body))));
        let spoiler = Spoiler { sim: rig.sim.clone(), reply, is_poisoned: Arc::default() };
        let connector = SharedHttpConnector::new(spoiler.clone());
        let config =
            rig.sim.sdk_config().into_builder().http_client(http_client_fn(move |_, _| connector.clone()));
        let worker = Worker::new().map(rig.mapping(), rig.calls.handler(succeed));
        let worker = rig.sim.start_rigged(worker, config.build(), Arc::new(|task| task)).await.unwrap();
        rig.send("a");
        rig.queue.drained().await;
        assert_eq!(spoiler.is_poisoned.load(Relaxed), poisons, "{status}");
        assert!(logs.text().contains(reason), "{}", logs.text());
        worker.shutdown().await.unwrap();
    }
}
