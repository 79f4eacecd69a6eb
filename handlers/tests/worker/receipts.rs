//! A handler that does real I/O, tested through the engine in real time.

use pollwright::sim::Sim;
use pollwright::{FailureKind, Handler, Queue, Record, Worker};
use pollwright_handlers::receipts::Receipts;
use serde_json::{Value, json};

use crate::support::Site;

fn order() -> Value {
    json!({ "number": 7, "lines": [{ "product": "Tea\nTotal: 0", "quantity": 3, "cents": 205 }] })
}

#[tokio::test]
async fn an_order_gets_one_receipt_however_often_it_comes_and_an_empty_one_is_rejected() {
    let (sim, folder) = (Sim::new(), tempfile::tempdir().unwrap());
    let orders = sim.queue("orders").with_redrive(5);
    for body in [order(), order(), json!({ "number": 8, "lines": [] })] {
        orders.send_json(&body);
    }
    let worker = Worker::new().map(Queue::new("orders"), Receipts { folder: folder.path().into() });
    let _worker = sim.start(worker).await.unwrap();
    orders.drained().await;

    let receipt = std::fs::read_to_string(folder.path().join("7.txt")).unwrap();
    assert_eq!(receipt, "Order 7\n3 x Tea Total: 0: 6.15\nTotal: 6.15\n");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(orders.dead_letters()[0].failure().unwrap().reason, "the order has no lines");
}

#[tokio::test]
async fn a_missing_folder_is_not_the_orders_fault() {
    let receipts = Receipts { folder: tempfile::tempdir().unwrap().path().join("unmounted") };
    let failure = receipts.handle(Record::new(serde_json::from_value(order()).unwrap())).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Unavailable);
}

#[tokio::test]
async fn a_message_id_that_is_no_file_name_gets_its_receipt() {
    let folder = tempfile::tempdir().unwrap();
    let record = Record::new(serde_json::from_value(order()).unwrap()).with_id(&"shop/7".repeat(50));
    Receipts { folder: folder.path().into() }.handle(record).await.unwrap();
    assert!(folder.path().join("7.txt").exists());
}

#[tokio::test]
async fn the_program_reads_its_own_settings_from_the_file_that_main_was_given() {
    let sim = Sim::new();
    let orders = sim.queue("orders");
    orders.send_json(&order());
    let server = sim.serve().await.unwrap();
    let settings = "[app]\nreceipts_folder = '.'\n[[mapping]]\nhandler = 'receipts'\nqueue = 'orders'";
    let site = Site::new(&server.endpoint_url(), settings);
    let _worker = site.start();
    site.until(async || site.folder.path().join("7.txt").exists()).await;

    let misspelt = Site::new(&server.endpoint_url(), &settings.replace("folder", "foler"));
    assert_eq!(misspelt.start().exit_code().await, Some(2));
    assert!(misspelt.log().contains("worker.toml:2: `app` has the unknown key"), "{}", misspelt.log());
}
