//! What depends on the service: its list of sources, its receive counts, and letters that it moved itself.

use aws_sdk_sqs::types::MessageSystemAttributeName::MessageGroupId;
use serde_json::json;

use super::{assert_refused, sh};
use crate::command::Shell;

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn letters_that_sqs_moved_outlast_peeks_and_return_edited() {
    let (shell, sqs) = (Shell::on_localstack(), aws_sdk_sqs::Client::new(&crate::contract::localstack()));
    for suffix in ["", ".fifo"] {
        let stem = format!("l{}", fastrand::u32(..));
        let [parked, failed, jobs] =
            ["parked", "failed", "jobs"].map(|name| format!("{stem}-{name}{suffix}"));
        let mut url = None;
        for (name, next) in [(&parked, None), (&failed, Some(&parked)), (&jobs, Some(&failed))] {
            let mut create = sqs.create_queue().queue_name(name);
            if !suffix.is_empty() {
                create = create.attributes("FifoQueue".into(), "true");
            }
            if let Some(next) = next {
                let arn = format!("arn:aws:sqs:us-east-1:000000000000:{next}");
                let policy = json!({ "deadLetterTargetArn": arn, "maxReceiveCount": 1 });
                create = create.attributes("RedrivePolicy".into(), policy.to_string());
            }
            url = create.send().await.unwrap().queue_url;
        }
        let receive = sqs.receive_message().set_queue_url(url).max_number_of_messages(10);
        let receive = receive.message_attribute_names("All").message_system_attribute_names(MessageGroupId);
        assert_eq!(shell.run(&format!("send {jobs} old1 old2 --key g --attribute a=b")).await.code, 0);
        assert_refused(&shell.run(&format!("dlq peek {jobs}")).await, "no queue redrives to it");
        crate::contract::until(async || {
            receive.clone().visibility_timeout(0).send().await.unwrap();
            let depth = sqs.get_queue_attributes().queue_url(&failed).attribute_names("All".into());
            depth.send().await.unwrap().attributes.unwrap()[&"ApproximateNumberOfMessages".into()] == "2"
        })
        .await;

        assert_refused(&shell.run(&format!("dlq peek {failed}")).await, "a redrive policy of its own");
        shell.write("worker.toml", format!("[[mapping]]\nhandler = 'h'\nqueue = '{jobs}'"));
        for _ in 0..3 {
            let ran = shell.run(&format!("dlq peek {failed} --json")).await;
            assert!(ran.code == 0 && ran.out.contains(r#""count":2"#), "{ran:?}");
        }
        let export = format!("pollwright dlq export {failed} --delete -o {stem}");
        let ran = sh(&shell, &format!("{export} && sed s/old/new/ {stem} | pollwright dlq import -")).await;
        let returned = receive.send().await.unwrap().messages.unwrap_or_default();
        assert_eq!(
            returned.iter().filter_map(|it| it.body()).collect::<Vec<_>>(),
            ["new1", "new2"],
            "{ran:?}"
        );
        for message in returned {
            assert_eq!(message.attributes.unwrap()[&MessageGroupId], "g");
            assert_eq!(message.message_attributes.unwrap().into_keys().collect::<Vec<_>>(), ["a"]);
        }
    }
}
