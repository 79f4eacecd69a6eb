//! A mapping's own fields.

use super::*;
use crate::support::Rig;

#[tokio::test]
async fn the_file_passes_the_checks_and_names_what_it_leaves() {
    let rig = Rig::standard();
    let (shell, stream, function) = (
        Shell::on(&rig.sim).await,
        rig.sim.stream("events", 1).arn(),
        "arn:aws:lambda:us-east-1:0:function:ship",
    );
    let mappings = json!({ "EventSourceMappings": [
        {
            "UUID": "1", "FunctionArn": function, "EventSourceArn": rig.queue.arn(), "BatchSize": 50, "MaximumBatchingWindowInSeconds": 5,
            "State": "Enabled", "ScalingConfig": { "MaximumConcurrency": 7 }, "ProvisionedPollerConfig": { "MinimumPollers": 2 },
            "FilterCriteria": { "Filters": [{ "Pattern": r#"{"body":{"a":["${X}'"]}}"# }] }, "FunctionResponseTypes": [],
        },
        {
            "FunctionArn": function, "EventSourceArn": format!("{stream}/consumer/fast:17"), "StartingPosition": "AT_TIMESTAMP",
            "StartingPositionTimestamp": 1_600_000_000.0, "ParallelizationFactor": 4, "MaximumRetryAttempts": 2, "MaximumRecordAgeInSeconds": -1,
            "DestinationConfig": { "OnFailure": { "Destination": rig.queue.arn() } }, "TumblingWindowInSeconds": 0,
        },
        { "FunctionArn": function, "EventSourceArn": stream, "StartingPosition": "LATEST", "MaximumRetryAttempts": 2, "State": "Disabled" },
        { "FunctionArn": function, "EventSourceArn": "arn:aws:kafka:us-east-1:0:cluster/c/1" },
    ]});
    shell.write("mappings.json", mappings.to_string());
    let ran = shell.run("import mappings.json -- node index.js").await;
    for note in [
        "ProvisionedPollerConfig is not",
        "ship-3: MaximumRetryAttempts is not",
        "without a gap",
        "ship-4: skipped",
    ] {
        assert!(ran.code == 1 && ran.err.contains(note), "{note} in {ran:?}");
    }
    let mut expected = json!([
        { "name": "ship", "command": ["node", "index.js"], "queue": rig.queue.arn(), "concurrency": 7, "batch_size": 50, "batching_window": "5s", "backoff": "visibility_timeout",
          "filters": [r#"{"body":{"a":["$${X}'"]}}"#] },
        { "name": "ship-2", "command": ["node", "index.js"], "stream": stream, "consumer": "fast", "fan_out": true, "parallelism": 4,
          "starting_position": "2020-09-13T12:26:40Z", "dead_letter": rig.queue.arn(), "max_attempts": 3, "bisect": false, "batch_size": 100 },
        { "name": "ship-3", "command": ["node", "index.js"], "stream": stream, "consumer": "ship", "starting_position": "latest", "enabled": false, "batch_size": 100 },
    ]);
    for mapping in expected.as_array_mut().unwrap() {
        mapping["function"] = function.into();
        mapping["report_batch_item_failures"] = false.into();
        mapping["breaker"] = false.into();
        if mapping.get("stream").is_some() {
            mapping["lease_table"] = "${LEASE_TABLE:-pollwright-leases}".into();
        }
    }
    assert_eq!(super::mappings(&ran), expected);
    assert_valid(&shell, &ran).await;
}

#[tokio::test]
async fn a_number_is_read_however_it_is_spelled_and_nothing_is_guessed() {
    let shell = Shell::on(&Rig::standard().sim).await;
    let import = async |size: Value, position: &str| {
        let arn = "arn:aws:kinesis:us-east-1:000000000000:stream/events";
        let mapping = json!({ "EventSourceArn": arn, "BatchSize": size, "StartingPosition": position });
        shell.write("mapping.json", mapping.to_string());
        shell.run("import mapping.json -- ./bootstrap").await
    };
    for size in [json!(20), json!(20.0), json!("20")] {
        let ran = import(size, "LATEST").await;
        assert!(ran.code == 0 && ran.out.contains("batch_size = 20\n"), "{ran:?}");
    }
    for (size, position, field) in
        [(json!("n/a"), "LATEST", "BatchSize"), (json!(20), "AT_TIMESTAMP", "StartingPosition")]
    {
        let ran = import(size, position).await;
        assert!(ran.code == 2 && ran.err.contains(field), "{ran:?}");
    }
}

#[tokio::test]
async fn two_aliases_of_a_function_read_a_stream_apart() {
    let shell = Shell::on(&Sim::new()).await;
    let mapping = |alias| {
        json!({
            "FunctionArn": format!("arn:aws:lambda:us-east-1:000000000000:function:ship:{alias}"),
            "EventSourceArn": "arn:aws:kinesis:us-east-1:000000000000:stream/events", "StartingPosition": "LATEST",
        })
    };
    shell.write(
        "mappings.json",
        json!({ "EventSourceMappings": [mapping("prod"), mapping("$LATEST")] }).to_string(),
    );
    let file: toml::Table = shell.run("import mappings.json -- node index.js").await.out.parse().unwrap();
    assert_eq!(
        [0, 1].map(|place| file["mapping"][place]["consumer"].as_str().unwrap()),
        ["ship.prod", "ship"]
    );
}
