//! Projects that `pollwright import` has read, run with nothing added.

use super::*;

/// Imports a project of two functions, and has each report on one message of its own queue.
async fn import_and_run(files: &[(&str, String)], queues: [&Queue; 2], options: &[&str]) -> Vec<String> {
    let site = site_with_code("");
    for (name, content) in files {
        let path = site.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let (code, settings) = output_of(&site, &[&["import", files[0].0], options].concat()).await;
    assert_eq!(code, Some(0), "{}", site.log());
    std::fs::write(site.folder.path().join("worker.toml"), settings).unwrap();
    send(queues[0], ["order"]).await;
    send(queues[1], ["bill"]).await;

    let python = std::env::var("PEERS_PYTHON").expect("tests/run sets PEERS_PYTHON");
    let programs = Path::new(&python).parent().unwrap().display();
    let worker = run_through(&site, &format!("PATH='{programs}':$PATH; {DIRECTLY}"), &[]);
    site.until(async || queues[0].is_empty().await && queues[1].is_empty().await).await;
    worker.terminate().await;
    lines(&site, "stdout").into_iter().filter(|line| line.starts_with("ran ")).collect()
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn each_function_of_a_sam_project_runs_its_own_code_with_its_own_settings() {
    let (orders, billing) = (Queue::create("").await, Queue::create("").await);
    let function = |id: &str, queue: &Queue, more: &str| {
        format!(
            "  {id}Queue: {{ Type: 'AWS::SQS::Queue', Properties: {{ QueueName: {} }} }}
  {id}:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub {id}_${{Stage}}
      CodeUri: {id}/
      Events: {{ Jobs: {{ Type: SQS, Properties: {{ Queue: !GetAtt {id}Queue.Arn }} }} }}
      {more}\n",
            queue.name()
        )
    };
    let template = "Parameters: { Stage: { Type: String } }
Globals:
  Function: { Runtime: python3.12, Handler: src/app.handler, Environment: { Variables: { PRICE: '${5}' } } }
Resources:\n"
        .to_owned()
        + &function("orders", &orders, "MemorySize: 512")
        + &function("billing", &billing, "Timeout: 60");
    let code = |label: &str| {
        format!(
            "import os
def handler(event, context):
    print('ran {label}', event['Records'][0]['body'], context.function_name, context.memory_limit_in_mb,
          context.get_remaining_time_in_millis() > 3000, os.environ['PRICE'], flush=True)
    return {{'batchItemFailures': 'is ignored'}}\n"
        )
    };
    let files = [
        ("shop/template.yaml", template),
        ("shop/orders/src/app.py", code("orders")),
        ("shop/billing/src/app.py", code("billing")),
    ];
    assert_eq!(
        import_and_run(&files, [&orders, &billing], &["--parameter", "Stage=prod"]).await,
        ["ran billing bill billing_prod 128 True ${5}", "ran orders order orders_prod 512 False ${5}"]
    );
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_serverless_service_runs_its_nodejs_and_python_functions() {
    let (orders, billing) = (Queue::create("").await, Queue::create("").await);
    let service = format!(
        "service: shop
provider:
  name: aws
  runtime: nodejs20.x
  environment:
    TABLE: ${{env:TABLE, 'items'}}-${{sls:stage}}
functions:
  orders:
    handler: src/orders.handler
    events: [{{ sqs: 'arn:aws:sqs:${{aws:region}}:${{aws:accountId}}:{}' }}]
  billing:
    handler: src/billing.handler
    runtime: python3.12
    events: [{{ sqs: 'arn:aws:sqs:us-east-1:000000000000:{}' }}]\n",
        orders.name(),
        billing.name()
    );
    let nodejs = "export const handler = async (event, context) => void process.stdout.write(
        `ran ${event.Records[0].body} ${context.functionName} ${context.memoryLimitInMB} ${process.env.TABLE}\\n`);";
    let python = "def handler(event, context): print('ran', event['Records'][0]['body'], context.function_name, flush=True)";
    let files =
        [("serverless.yml", service), ("src/orders.mjs", nodejs.into()), ("src/billing.py", python.into())];
    assert_eq!(
        import_and_run(&files, [&orders, &billing], &["--stage", "prod"]).await,
        ["ran bill shop-prod-billing", "ran order shop-prod-orders 1024 items-prod"]
    );
}
