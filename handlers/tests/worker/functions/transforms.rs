//! An unchanged Firehose transform in Python, in front of the S3 sink.

use std::collections::BTreeSet;
use std::io::Read;

use serde_json::{Value, json};

use super::*;

const CLICKS: [&str; 5] = [
    r#"{"shop": "north", "page": "home"}"#,
    r#"{"shop": "test", "page": "home"}"#,
    "not JSON",
    r#"{"page": "no shop"}"#,
    r#"{"shop": "south", "page": "cart"}"#,
];

pub fn site_with_transform(source: &str, bucket: &str) -> Site {
    let site = site_with_code(&format!(
        "[[mapping]]\n{source}\n{}\n\
         sink = {{ s3 = 's3://{bucket}/clicks/!{{partitionKeyFromLambda:shop}}/' }}\n\
         backup = {{ s3 = 's3://{bucket}/raw/' }}\n\
         batching_window = '1s'\nmax_attempts = 2\nbackoff = {{ initial = '1s', max = '1s' }}\nbreaker = false",
        python("transform.handler")
    ));
    std::fs::write(site.folder.path().join("transform.py"), include_str!("transform.py")).unwrap();
    site
}

pub async fn stored(bucket: &str, prefix: &str) -> Vec<Value> {
    let s3 = aws_sdk_s3::Client::new(&config(&localstack()));
    let mut text = String::new();
    for object in s3.list_objects_v2().bucket(bucket).prefix(prefix).send().await.unwrap().contents() {
        let body = s3.get_object().bucket(bucket).key(object.key().unwrap()).send().await.unwrap().body;
        let bytes = body.collect().await.unwrap().to_vec();
        flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
    }
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn backed_up(bucket: &str) -> BTreeSet<String> {
    stored(bucket, "raw/").await.iter().map(|line| line["body"].as_str().unwrap().into()).collect()
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_queue_is_backed_up_transformed_and_partitioned_and_its_bad_records_are_dead_lettered() {
    let (queue, bucket) = (Queue::create_with_backstop().await, unique("bucket"));
    let site = site_with_transform(&format!("queue = '{}'", queue.name()), &bucket);
    assert_eq!(output_of(&site, &["dev", "up"]).await.0, Some(0), "{}", site.log());
    send(&queue, CLICKS).await;
    let worker = run(&site);
    site.until(async || queue.is_empty().await).await;
    worker.terminate().await;

    assert_eq!(stored(&bucket, "clicks/north/").await, [json!({ "page": "HOME" })]);
    assert_eq!(stored(&bucket, "clicks/south/").await, [json!({ "page": "CART" })]);
    assert_eq!(stored(&bucket, "clicks/").await.len(), 2);
    assert_eq!(backed_up(&bucket).await, CLICKS.map(String::from).into());
    let letters = queue.dead_letters().await;
    let dead: BTreeSet<&str> = letters.iter().map(|letter| letter.body().unwrap()).collect();
    assert_eq!(dead, [CLICKS[2], CLICKS[3]].into());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_streams_key_gets_past_its_bad_records_and_the_function_sees_its_metadata() {
    let (stream, bucket) = (unique("clicks"), unique("bucket"));
    let source = format!(
        "stream = '{stream}'\nconsumer = 'lake'\nstarting_position = 'trim_horizon'\ndead_letter = '{stream}-dlq'"
    );
    let site = site_with_transform(&source, &bucket);
    assert_eq!(output_of(&site, &["dev", "up"]).await.0, Some(0), "{}", site.log());
    let sender = Sender::stream(&config(&localstack()), &stream).await.unwrap();
    let clicks = [0, 2, 0, 1, 3, 4].map(|place| CLICKS[place]);
    site.until(async || {
        sender.send_all(clicks.map(|click| Outgoing::new(click).key("user-1"))).await.is_ok()
    })
    .await;
    let worker = run(&site);
    site.until(async || !stored(&bucket, "clicks/south/").await.is_empty()).await;
    worker.terminate().await;
    let expected = ["HOME", "HOME", "CART"].map(|page| json!({ "page": page, "key": "user-1" }));
    assert_eq!(stored(&bucket, "clicks/").await, expected);
    assert_eq!(stored(&bucket, "raw/").await.len(), clicks.len());
    // The bad record between the two did not end their object.
    let s3 = aws_sdk_s3::Client::new(&config(&localstack()));
    let north = s3.list_objects_v2().bucket(&bucket).prefix("clicks/north/").send().await.unwrap();
    assert_eq!(north.contents().len(), 1);
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn invoke_shows_what_the_sink_would_get_and_touches_no_bucket() {
    let site = site_with_transform("queue = 'absent'\ndead_letter = 'absent-dlq'", "absent");
    let bodies = ["--body", CLICKS[2], "--body", CLICKS[0], "--body", CLICKS[1]];
    assert_eq!(invoke(&site, &bodies).await, (Some(1), "{\"page\": \"HOME\"}\n".into()));
    assert!(site.log().contains("the transform answered ProcessingFailed"), "{}", site.log());

    let data = "eyJzaG9wIjoiYSIsInBhZ2UiOiJiIn0=";
    let event = json!({
        "invocationId": "1",
        "deliveryStreamArn": "arn:aws:firehose:eu-west-1:000000000000:deliverystream/clicks",
        "region": "eu-west-1",
        "records": [{ "recordId": "4954", "approximateArrivalTimestamp": 1, "data": data }],
    });
    std::fs::write(site.folder.path().join("event.json"), format!("{event:#}")).unwrap();
    let (code, report) = invoke(&site, &["event.json", "--json"]).await;
    let record = json!({ "id": "4954", "body": "{\"page\": \"B\"}\n", "partition_keys": { "shop": "a" } });
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&report).unwrap()["records"]),
        (Some(0), &json!([record]))
    );

    std::fs::write(site.folder.path().join("event.json"), r#"{"Records": []}"#).unwrap();
    assert_eq!(invoke(&site, &["event.json"]).await.0, Some(2));
    assert!(site.log().contains("it is not a Firehose event"), "{}", site.log());
}
