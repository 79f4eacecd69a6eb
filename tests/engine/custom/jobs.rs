//! A job table in memory, with leases and delivery counts. It can be given a flaw, and its calls can be upset.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pollwright::source::{
    Consumer, ConsumerCapabilities, ConsumerConfig, Inbox, Message, Settlement, SourceError,
};
use pollwright::{Instant, async_trait};
use tokio::time::timeout;

use crate::support::{millis, secs, sleep};

pub const LEASE: Duration = secs(40);
const ROUND_TRIP: Duration = millis(200);
const CENTURY: Duration = secs(100 * 365 * 86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    AcksOnReceive,
    LosesOnRelease,
    LosesOnNack,
    KeepsDeadClaims,
    ManglesBinary,
    MergesEqualIds,
    DeliversNewestFirst,
    ReleasesToTheBack,
    SharesKeys,
    ForgetsKeys,
    IgnoresAcks,
    RenewsNothing,
    FailsWhenEmpty,
    WaitsPastClosing,
    OverDelivers,
    CountsNoDeliveries,
    AlwaysCountsOne,
    OneAtATime,
    CountsReleases,
    IgnoresDelays,
    DropsAttributes,
    HasOneId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// It is upset after it has pushed its messages.
    Receive,
    Settle,
    Renew,
    Send,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upset {
    Fail,
    Panic,
    Hang,
    /// The first row's lease ends early.
    Lose,
    /// A renewal takes effect, and then fails.
    LoseReply,
    Fatal,
}

pub const PASSING_UPSETS: [Upset; 3] = [Upset::Fail, Upset::Panic, Upset::Hang];

pub struct Row {
    pub message: Message,
    pub deliveries: u32,
    releases: u32,
    hidden_until: Instant,
    holder: Option<u64>,
}

#[derive(Default)]
pub struct Database {
    tables: BTreeMap<String, BTreeMap<u64, Row>>,
    numbers: u64,
    upsets: BTreeMap<Method, VecDeque<Upset>>,
    /// Each settlement that took effect, with its message's body.
    pub settled: Vec<(String, Settlement)>,
    pub receives: usize,
    pub closes: usize,
}

impl Database {
    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }
}

/// The settings, and also the consumer.
#[derive(Clone)]
pub struct Jobs {
    database: Arc<Mutex<Database>>,
    name: String,
    owner: u64,
    pub flaw: Option<Flaw>,
    pub redelivers: bool,
    /// A receive waits for a message, and a settlement takes a while.
    pub is_remote: bool,
}

impl Jobs {
    pub fn new() -> Self {
        Self {
            database: Arc::default(),
            name: "jobs".into(),
            owner: 0,
            flaw: None,
            redelivers: true,
            is_remote: false,
        }
    }

    pub fn with_flaw(flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..Self::new() }
    }

    /// Another table of the same database.
    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    pub fn database(&self) -> MutexGuard<'_, Database> {
        self.database.lock()
    }

    pub fn rows<T>(&self, read: impl FnOnce(&mut BTreeMap<u64, Row>) -> T) -> T {
        read(self.database().tables.entry(self.name.clone()).or_default())
    }

    pub fn len(&self) -> usize {
        self.rows(|rows| rows.len())
    }

    pub fn add(&self, message: Message) {
        let number = self.database().number();
        self.rows(|rows| {
            rows.retain(|_, row| {
                !self.has(Flaw::MergesEqualIds) || message.id().is_empty() || row.message.id() != message.id()
            });
            rows.insert(
                number,
                Row { message, deliveries: 0, releases: 0, hidden_until: Instant::now(), holder: None },
            )
        });
    }

    /// A message for each word. One such as `a:1` has the key `a`.
    pub fn add_words(&self, words: &str) {
        for word in words.split(' ') {
            let message = Message::from_body(word.to_owned());
            self.add(
                word.split_once(':').into_iter().fold(message, |it, (key, _)| it.with_ordering_key(key)),
            );
        }
    }

    /// Upsets the next calls of this method.
    pub fn upset(&self, method: Method, upset: Upset, times: usize) {
        self.database().upsets.entry(method).or_default().extend(vec![upset; times]);
    }

    pub fn heal(&self) {
        self.database().upsets.clear();
    }

    pub async fn drained(&self) {
        crate::custom::until(|| self.len() == 0).await;
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    async fn suffer(&self, method: Method) -> Result<(), SourceError> {
        let upset = self.database().upsets.get_mut(&method).and_then(VecDeque::pop_front);
        match upset {
            None => Ok(()),
            Some(Upset::LoseReply) => {
                let is_mine = |row: &&mut Row| row.holder == Some(self.owner);
                let until = Instant::now() + LEASE;
                self.rows(|rows| rows.values_mut().filter(is_mine).for_each(|row| row.hidden_until = until));
                Err("the reply was lost".into())
            }
            Some(Upset::Fail) => Err("the database is down".into()),
            // It unwinds with no message on the terminal.
            Some(Upset::Panic) => std::panic::resume_unwind(Box::new("a bug")),
            Some(Upset::Hang) => pending().await,
            Some(Upset::Lose) => {
                self.rows(|rows| rows.values_mut().take(1).for_each(|row| row.hidden_until = Instant::now()));
                Err(SourceError::lost("the lease has ended"))
            }
            Some(Upset::Fatal) => Err(SourceError::fatal(std::io::Error::other("the table was dropped"))),
        }
    }

    /// Returns how many it pushed.
    fn claim(&self, rows: &mut BTreeMap<u64, Row>, inbox: &mut Inbox<(u64, u32)>) -> usize {
        let now = Instant::now();
        let mut waiting_keys = HashSet::new();
        let mut claimed = Vec::new();
        let mut is_any_held = false;
        let mut in_order: Vec<_> = rows.iter_mut().collect();
        if self.has(Flaw::DeliversNewestFirst) {
            in_order.reverse();
        }
        for (&number, row) in in_order {
            let key = row.message.ordering_key().map(str::to_owned);
            if row.hidden_until > now {
                is_any_held = true;
                if row.holder != Some(self.owner) && !self.has(Flaw::SharesKeys) {
                    waiting_keys.extend(key);
                }
                continue;
            }
            if (inbox.room() == 0 && !self.has(Flaw::OverDelivers))
                || (is_any_held && self.has(Flaw::OneAtATime))
            {
                break;
            }
            if key.is_some_and(|key| waiting_keys.contains(&key)) {
                continue;
            }
            is_any_held = true;
            row.deliveries += 1;
            row.holder = Some(self.owner);
            row.hidden_until = now + if self.has(Flaw::KeepsDeadClaims) { CENTURY } else { LEASE };
            inbox.push(self.delivery_of(row), (number, row.deliveries));
            claimed.push(number);
        }
        rows.retain(|number, _| !self.has(Flaw::AcksOnReceive) || !claimed.contains(number));
        claimed.len()
    }

    fn delivery_of(&self, row: &Row) -> Message {
        let message = row.message.clone();
        let count = row.deliveries - row.releases;
        match self.flaw {
            Some(Flaw::CountsNoDeliveries) => message,
            Some(Flaw::AlwaysCountsOne) => message.with_delivery_count(1),
            Some(Flaw::CountsReleases) => message.with_delivery_count(row.deliveries),
            Some(Flaw::HasOneId) => message.with_id("x").with_delivery_count(count),
            Some(Flaw::DropsAttributes) if !message.attributes().is_empty() => {
                Message::from_body(message.body().clone())
            }
            Some(Flaw::ForgetsKeys) => Message::from_body(message.body().clone()).with_delivery_count(count),
            Some(Flaw::ManglesBinary) if str::from_utf8(message.body()).is_err() => {
                Message::from_body(String::from_utf8_lossy(message.body()).into_owned())
            }
            _ => message.with_delivery_count(count),
        }
    }
}

#[async_trait]
impl Consumer for Jobs {
    /// The row, and which of its deliveries this is.
    type Receipt = (u64, u32);

    fn capabilities(&self) -> ConsumerCapabilities {
        let leased = ConsumerCapabilities::new().lease(LEASE);
        let leased = if self.has(Flaw::HasOneId) { leased.unique_ids() } else { leased };
        if self.redelivers { leased.redelivers_within(secs(3600)) } else { leased }
    }

    async fn receive(&self, inbox: &mut Inbox<Self::Receipt>) -> Result<(), SourceError> {
        self.database().receives += 1;
        match self.rows(|rows| self.claim(rows, inbox)) {
            0 if self.has(Flaw::FailsWhenEmpty) => return Err("no rows".into()),
            0 if self.has(Flaw::WaitsPastClosing) => sleep(secs(12)).await,
            0 if self.is_remote => {
                while timeout(ROUND_TRIP, inbox.closed()).await.is_err()
                    && self.rows(|rows| self.claim(rows, inbox)) == 0
                {}
            }
            _ => {}
        }
        self.suffer(Method::Receive).await
    }

    async fn settle(&self, &(number, delivery): &Self::Receipt, how: Settlement) -> Result<(), SourceError> {
        if self.is_remote {
            sleep(ROUND_TRIP).await;
        }
        self.suffer(Method::Settle).await?;
        let back = self.database().number();
        let body = self.rows(|rows| {
            let Some(mut row) = rows.remove(&number) else { return Ok(None) };
            if row.deliveries != delivery {
                rows.insert(number, row);
                return Err(SourceError::lost("the row was delivered again"));
            }
            let body = String::from_utf8_lossy(row.message.body()).into_owned();
            row.holder = None;
            row.releases += u32::from(how == Settlement::Release);
            row.hidden_until = match how {
                Settlement::Nack(delay) if !self.has(Flaw::IgnoresDelays) => Instant::now() + delay,
                _ => Instant::now(),
            };
            match (how, self.flaw) {
                (Settlement::Ack, Some(Flaw::IgnoresAcks)) => {
                    row.hidden_until += LEASE;
                    rows.insert(number, row)
                }
                (Settlement::Ack, _)
                | (Settlement::Release, Some(Flaw::LosesOnRelease))
                | (Settlement::Nack(_), Some(Flaw::LosesOnNack)) => None,
                (_, Some(Flaw::ReleasesToTheBack)) => rows.insert(back, row),
                _ => rows.insert(number, row),
            };
            Ok(Some(body))
        })?;
        self.database().settled.extend(body.map(|body| (body, how)));
        Ok(())
    }

    async fn renew(&self, &mut (number, delivery): &mut Self::Receipt) -> Result<(), SourceError> {
        self.suffer(Method::Renew).await?;
        if self.has(Flaw::RenewsNothing) || self.has(Flaw::AcksOnReceive) {
            return Ok(());
        }
        self.rows(|rows| {
            let row = rows.get_mut(&number).filter(|row| row.deliveries == delivery);
            let row = row.ok_or_else(|| SourceError::lost("the row was delivered again"))?;
            row.hidden_until = row.hidden_until.max(Instant::now() + LEASE);
            Ok(())
        })
    }

    async fn send(&self, message: &Message) -> Result<(), SourceError> {
        self.suffer(Method::Send).await?;
        self.add(message.clone());
        Ok(())
    }

    async fn close(&self) -> Result<(), SourceError> {
        self.database().closes += 1;
        Ok(())
    }
}

#[async_trait]
impl ConsumerConfig for Jobs {
    const KEY: &'static str = "jobs";
    type Consumer = Self;

    fn address(&self) -> String {
        self.name.clone()
    }

    async fn open(&self) -> Result<Self, SourceError> {
        Ok(Self { owner: self.database().number(), ..self.clone() })
    }

    fn with_address(&self, name: &str) -> Option<Self> {
        Some(self.named(name))
    }
}
