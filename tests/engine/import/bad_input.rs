//! What is refused, with its cause and with nothing written.

use super::*;

#[tokio::test]
async fn a_file_that_cannot_be_understood_is_refused_with_its_cause() {
    let shell = with_files(&[]).await;
    let function = |properties: &str| {
        format!(
            "Resources:\n  F:\n    Type: AWS::Serverless::Function\n    Properties: {{ {properties}, \
             Events: {{ E: {{ Type: SQS, Properties: {{ Queue: '{QUEUE}' }} }} }} }}"
        )
    };
    for (text, cause) in [
        (String::new(), "it is empty"),
        ("name: hunter2".into(), "expected a SAM or CloudFormation template"),
        ("{\"a\": \"hunter2\",}".into(), "not valid JSON"),
        ("a: 1\nb: 'hunter2\n".into(), "not valid YAML"),
        ("a: 1\na: hunter2\n".into(), "a key is repeated, at line 2"),
        ("a: \"\\00\\0\"".into(), "NUL"),
        (function("Timeout: hunter2"), "Timeout is not a whole number"),
        (function("Environment: { Variables: { KEY: [hunter2] } }"), "KEY is a list or a map"),
        (function("Environment: hunter2"), "Environment"),
        (function("FunctionName: !Ref F"), "refers to itself"),
        (json!({ "EventSourceArn": "arn:aws:sqs:jobs" }).to_string(), "EventSourceArn is not"),
        (json!({ "EventSourceArn": QUEUE, "State": "Off" }).to_string(), "State is none of"),
        ("service: ${self:service}\nprovider: { name: aws }".into(), "refers to itself"),
        ("service: shop\nprovider: { name: azure }".into(), "is not aws"),
    ] {
        shell.write("file", &text);
        let ran = shell.run("import file").await;
        assert_refused(&ran, cause);
        assert!(!ran.err.contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn size_nesting_and_expansion_have_limits() {
    let shell = with_files(&[]).await;
    let levels =
        |line: fn(usize, usize) -> String| (1..25).map(|level| line(level, level - 1)).collect::<String>();
    let aliases = levels(|this, last| format!("a{this}: &a{this} [*a{last}, *a{last}, *a{last}]\n"));
    let variables = levels(|this, last| format!("a{this}: ${{self:a{last}}}${{self:a{last}}}\n"));
    for (text, cause) in [
        (" ".repeat((16 << 20) + 1), "over 16 MiB"),
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "nested over 64 deep"),
        ("[".repeat(100_000), "recursion limit"),
        (format!("a0: &a0 x\n{aliases}"), "aliases expand"),
        (
            format!("provider: {{}}\nservice: ${{self:a24}}\na0: {}\n{variables}", "x".repeat(100_000)),
            "references expand",
        ),
    ] {
        shell.write("file", &text);
        assert_refused(&shell.run("import file").await, cause);
    }
}
