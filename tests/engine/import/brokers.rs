//! Mappings of Amazon MQ.

use serde_json::{Value, json};

use super::{assert_refused, column, mappings, with_files};

const BROKER: &str = "arn:aws:mq:us-east-1:000000000000:broker:shop:b-1";
const SECRET: &str = "arn:aws:secretsmanager:us-east-1:000000000000:secret:login-AbCdEf";

fn mapping(queues: Value, virtual_host: Option<&str>) -> String {
    let mut access = vec![json!({ "Type": "BASIC_AUTH", "URI": SECRET })];
    access.extend(virtual_host.map(|name| json!({ "Type": "VIRTUAL_HOST", "URI": name })));
    json!({ "EventSourceArn": BROKER, "FunctionName": "ship", "Queues": queues, "SourceAccessConfigurations": access })
        .to_string()
}

fn broker(engine: &str, instances: &[&[&str]]) -> String {
    let instances: Value = instances.iter().map(|endpoints| json!({ "Endpoints": endpoints })).collect();
    json!({ "BrokerArn": BROKER, "EngineType": engine, "BrokerInstances": instances }).to_string()
}

#[tokio::test]
async fn a_described_rabbitmq_gives_settings_that_behave_as_the_mapping_did() {
    let shell = with_files(&[
        ("mapping", &mapping(json!(["orders"]), Some("eu/shop-1"))),
        ("broker", &broker("RabbitMQ", &[&["amqps://b-1.mq.test:5671"]])),
    ])
    .await;
    let ran = shell.run("import mapping broker -- true").await;
    assert!(ran.code == 0 && !ran.err.contains("not carried over"), "{ran:?}");
    let written = &mappings(&ran)[0];
    let url = "amqps://b-1.mq.test:5671/eu%2Fshop-1";
    assert_eq!(
        written["rabbitmq"],
        json!({ "url": url, "queue": "orders", "secret": SECRET, "arn": BROKER })
    );
    let keys = ["batch_size", "batching_window", "concurrency", "report_batch_item_failures"];
    assert_eq!(keys.map(|key| written[key].clone()), [json!(100), json!("500ms"), json!(1), json!(false)]);
    shell.write("worker.toml", &ran.out);
    assert_eq!(shell.run("filter test --event {\"data\":\"e30=\"}").await.code, 0);
}

#[tokio::test]
async fn activemq_gets_the_stomp_endpoint_of_each_instance() {
    let instances: [&[&str]; 2] = [
        &["ssl://a.test:61617", "stomp+ssl://a.test:61614"],
        &["stomp+ssl://b.test:61614", "wss://b.test:61619"],
    ];
    let shell = with_files(&[
        ("mapping", &mapping(json!(["orders"]), None)),
        ("broker", &broker("ActiveMQ", &instances)),
    ])
    .await;
    let ran = shell.run("import broker mapping -- true").await;
    let written = &mappings(&ran)[0];
    assert_eq!(written["activemq"]["url"], "stomp+ssl://a.test:61614,stomp+ssl://b.test:61614");
    assert_eq!((ran.code, &written["concurrency"], &written["max_attempts"]), (0, &json!(5), &json!(7)));
    shell.write("worker.toml", &ran.out);
    assert_eq!(shell.run("filter test --event {\"data\":\"e30=\"}").await.code, 0);
}

#[tokio::test]
async fn what_an_arn_does_not_tell_is_named_and_not_guessed() {
    let on = |queue: &str, virtual_host| mapping(json!([queue]), Some(virtual_host));
    let shell = with_files(&[
        ("bare", &mapping(json!(["orders"]), None)),
        ("hosts", &[on("orders", "eu"), on("refunds", "eu"), on("orders", "us")].join("\n")),
        ("two", &mapping(json!(["a", "b"]), Some("/"))),
    ])
    .await;
    let ran = shell.run("import bare -- true").await;
    assert!(
        ran.code == 1 && ran.err.contains("aws mq describe-broker") && !ran.out.contains("[[mapping]]"),
        "{ran:?}"
    );

    let ran = shell.run("import hosts -- true").await;
    let urls =
        column(&ran, "rabbitmq").as_array().unwrap().iter().map(|it| it["url"].clone()).collect::<Value>();
    assert_eq!(urls, json!(["${BROKER_URL}", "${BROKER_URL}", "${BROKER_URL_2}"]));
    assert!(
        ran.code == 1 && ran.err.contains("BROKER_URL_2 to the broker's URL, as amqps://HOST:5671/us"),
        "{ran:?}"
    );

    assert_refused(&shell.run("import two -- true").await, "exactly one queue");
}

#[tokio::test]
async fn a_sam_event_takes_its_engine_from_the_templates_broker() {
    let template = "
Resources:
  Broker:
    Type: AWS::AmazonMQ::Broker
    Properties: { EngineType: ACTIVEMQ, Users: [{ Username: app, Password: hunter2 }] }
  Ship:
    Type: AWS::Serverless::Function
    Properties:
      Events:
        Orders:
          Type: MQ
          Properties:
            Broker: !GetAtt Broker.Arn
            Queues: [orders]
            BatchSize: 7
            SourceAccessConfigurations: [{ Type: BASIC_AUTH, URI: login }]
";
    let ran = with_files(&[("template.yaml", template)]).await.run("import template.yaml -- true").await;
    let written = &mappings(&ran)[0];
    assert_eq!(written["activemq"], json!({ "url": "${BROKER_URL}", "queue": "orders", "secret": "login" }));
    assert_eq!(written["batch_size"], 7);
    assert!(!format!("{ran:?}").contains("hunter2"));
}

#[tokio::test]
async fn serverless_events_name_their_engine() {
    let service = format!(
        "
service: shop
provider: {{ name: aws, runtime: python3.12 }}
functions:
  ship:
    handler: app.ship
    events:
      - activemq: {{ arn: '{BROKER}', queue: refunds, basicAuthArn: '{SECRET}', maximumBatchingWindow: 3 }}
      - rabbitmq: {{ arn: '{BROKER}2', queue: orders, virtualHost: eu, basicAuthArn: '{SECRET}', batchSize: 5 }}
"
    );
    let ran = with_files(&[("serverless.yml", &service)]).await.run("import serverless.yml").await;
    let written = mappings(&ran);
    assert_eq!([&written[0]["activemq"]["queue"], &written[1]["rabbitmq"]["queue"]], ["refunds", "orders"]);
    assert_eq!([&written[0]["activemq"]["secret"], &written[1]["rabbitmq"]["secret"]], [SECRET, SECRET]);
    assert_eq!(column(&ran, "batch_size"), json!([100, 5]));
    assert_eq!(column(&ran, "batching_window"), json!(["3s", "500ms"]));
    assert!(ran.err.contains("amqps://HOST:5671/eu") && !ran.err.contains("not carried over"), "{ran:?}");
}
