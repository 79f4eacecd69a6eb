//! The wire between one worker and the simulator. It delays and spoils calls, and notes what each did.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use fastrand::Rng;
use parking_lot::Mutex;
use pollwright::StreamLetter;
use pollwright::sim::{Fault, Operation, Sim, SimQueue};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::handlers::Body;
use crate::history::{Fact, History};
use crate::scenario::{Kind, Scenario, millis};
use crate::weather::{Mishap, Weather};

/// What all the workers' wires share.
pub struct Network {
    pub sim: Sim,
    pub weather: Mutex<Weather>,
    scenario: Arc<Scenario>,
    history: History,
    dead_letters: SimQueue,
    seen: Mutex<Seen>,
}

struct Seen {
    /// Each delivery's record and JSON, by its receipt.
    deliveries: BTreeMap<String, (usize, Value)>,
    dead_letters: usize,
    rng: Rng,
}

#[derive(Clone)]
pub struct Wire {
    pub network: Arc<Network>,
    pub worker: usize,
}

impl Network {
    pub fn new(
        sim: Sim,
        scenario: Arc<Scenario>,
        history: History,
        dead_letters: SimQueue,
        rng: &mut Rng,
    ) -> Self {
        let weather = Mutex::new(Weather::new(scenario.kind, rng.fork()));
        let seen = Mutex::new(Seen { deliveries: BTreeMap::new(), dead_letters: 0, rng: rng.fork() });
        Self { sim, weather, scenario, history, dead_letters, seen }
    }

    async fn travel(&self) {
        let time = self.seen.lock().rng.u64(1..=self.scenario.latency.as_millis() as u64);
        sleep(millis(time)).await;
    }

    /// Notes the letters that have arrived since the last look.
    pub fn note_dead_letters(&self, sender: Option<usize>) {
        let known = std::mem::replace(&mut self.seen.lock().dead_letters, self.dead_letters.len());
        if known == self.dead_letters.len() {
            return;
        }
        for letter in self.dead_letters.messages().into_iter().skip(known) {
            let by = letter.failure().and(sender);
            let body = match self.scenario.kind {
                Kind::Stream => serde_json::from_str::<StreamLetter>(&letter.body).unwrap().data.to_vec(),
                _ => letter.body.into_bytes(),
            };
            let record = serde_json::from_slice::<Body>(&body).unwrap().record;
            let is_intact = body == self.scenario.body(record).as_bytes();
            self.history.note(Fact::DeadLettered { record, by, is_intact });
        }
    }
}

impl HttpConnector for Wire {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        struct Waiting(History, usize);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.note(Fact::Closed { request: self.1 });
            }
        }
        let (worker, history, operation) =
            (self.worker, &self.network.history, Operation::of(action(&request)));
        let mishap = self.network.weather.lock().strike(worker, operation);
        let waiting = Waiting(history.clone(), history.note(Fact::Sent { worker, operation, mishap }));
        // A task of its own, since AWS goes on with a request whatever becomes of its sender.
        let reply = tokio::spawn(self.clone().carry(request, operation, mishap));
        HttpConnectorFuture::new(async move {
            let _waiting = waiting;
            match reply.await.unwrap() {
                Some(_) if mishap == Some(Mishap::Reset) => {
                    Err(ConnectorError::io("connection reset".into()))
                }
                Some(response) => Ok(response),
                None => std::future::pending().await,
            }
        })
    }
}

impl Wire {
    async fn carry(
        self,
        request: HttpRequest,
        operation: Operation,
        mishap: Option<Mishap>,
    ) -> Option<HttpResponse> {
        self.network.travel().await;
        match mishap {
            Some(Mishap::Hang) => return None,
            Some(Mishap::LateRequest(delay)) => sleep(delay).await,
            _ => {}
        }
        let response = match self.second_copy(mishap) {
            Some(response) => response,
            None => self.serve(request, operation, mishap).await,
        };
        match mishap {
            Some(Mishap::LoseReply) => return None,
            Some(Mishap::LateReply(delay)) => sleep(delay).await,
            _ => {}
        }
        self.network.travel().await;
        Some(response)
    }

    fn second_copy(&self, mishap: Option<Mishap>) -> Option<HttpResponse> {
        mishap.filter(|&mishap| mishap == Mishap::Duplicate)?;
        let Seen { deliveries, rng, .. } = &mut *self.network.seen.lock();
        let (record, message) = rng.choice(deliveries.values())?;
        self.network.history.note(Fact::Duplicated { record: Some(*record) });
        Some(HttpResponse::new(200.try_into().unwrap(), json!({ "Messages": [message] }).to_string().into()))
    }

    async fn serve(
        &self,
        mut request: HttpRequest,
        operation: Operation,
        mishap: Option<Mishap>,
    ) -> HttpResponse {
        let (sim, action) = (&self.network.sim, action(&request).to_owned());
        let mut asked: Value = serde_json::from_slice(request.body().bytes().unwrap()).unwrap();
        if let Some(Mishap::Service(fault)) = mishap {
            sim.fail(operation, fault, 1);
            // The simulator fails the first entry, and SQS may fail any.
            if let (Fault::FailEntry | Fault::OmitEntry, Some(Value::Array(entries))) =
                (fault, asked.get_mut("Entries"))
            {
                let place = self.network.seen.lock().rng.usize(..entries.len());
                entries[..=place].rotate_right(1);
                *request.body_mut() = asked.to_string().into();
            }
        }
        let mut response = sim.call(request).await.unwrap();
        if operation != Operation::ReadShard && response.status().is_success() {
            let body = ByteStream::new(response.take_body()).collect().await.unwrap().into_bytes();
            self.note_effects(&action, &asked, || serde_json::from_slice(&body).unwrap());
            *response.body_mut() = SdkBody::from(body);
        }
        response
    }

    fn note_effects(&self, action: &str, asked: &Value, reply: impl FnOnce() -> Value) {
        let (network, worker) = (&*self.network, self.worker);
        let list = |json: &Value, name: &str| json[name].as_array().cloned().unwrap_or_default();
        let text = |json: &Value| json.as_str().unwrap().to_owned();
        match action {
            "SendMessage" | "SendMessageBatch" => network.note_dead_letters(Some(worker)),
            "ReceiveMessage" => {
                network.note_dead_letters(None);
                for message in list(&reply(), "Messages") {
                    let record = serde_json::from_str::<Body>(&text(&message["Body"])).unwrap().record;
                    network.history.note(Fact::Received { worker, record });
                    network.seen.lock().deliveries.insert(text(&message["ReceiptHandle"]), (record, message));
                }
            }
            "DeleteMessageBatch" => {
                let passed = list(&reply(), "Successful");
                for entry in list(asked, "Entries") {
                    if passed.iter().any(|result| result["Id"] == entry["Id"]) {
                        let record = network.seen.lock().deliveries[&text(&entry["ReceiptHandle"])].0;
                        network.history.note(Fact::Deleted { record });
                    }
                }
            }
            "PutItem" => {
                let row = &asked["Item"];
                if let Some(shard) = text(&row["id"]["S"]).strip_prefix("lease#shardId-") {
                    let (checkpoint, finished) =
                        (text(&row["checkpoint"]["S"]), row["finished"]["BOOL"] == true);
                    // The time of day differs from one replay to the next.
                    let checkpoint = checkpoint.split(",\"as_of_ms\"").next().unwrap().to_owned() + "}";
                    let shard = shard.parse().unwrap();
                    network.history.note(Fact::Checkpointed { worker, shard, checkpoint, finished });
                }
            }
            _ => {}
        }
    }
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the wire of worker {}", self.worker)
    }
}

fn action(request: &HttpRequest) -> &str {
    request.headers().get("x-amz-target").and_then(|target| target.rsplit('.').next()).unwrap()
}
