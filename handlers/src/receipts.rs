//! Writes a receipt for each paid order: a handler to copy.
//!
//! It shows the three habits that a consumer needs. It rejects what can never pass. It says when the
//! fault is its dependency's. And it can run twice for one order, since delivery is at least once.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::PathBuf;

use pollwright::{Failure, Handler, Record, ResultExt, async_trait};
use serde::Deserialize;
use tokio::fs;
use tokio::io::AsyncWriteExt;

/// The body of a message.
#[derive(Debug, Deserialize)]
pub struct PaidOrder {
    /// The order's number, which names its receipt.
    pub number: u64,
    /// What was bought.
    pub lines: Vec<Line>,
}

/// One line of an order.
#[derive(Debug, Deserialize)]
pub struct Line {
    /// The product's name.
    pub product: String,
    /// How many.
    pub quantity: u64,
    /// The price of one.
    pub cents: u64,
}

/// Keeps receipts in a folder, such as a mounted volume.
#[derive(Debug)]
pub struct Receipts {
    /// The folder, which must exist.
    pub folder: PathBuf,
}

#[async_trait]
impl Handler<PaidOrder> for Receipts {
    async fn handle(&self, order: Record<PaidOrder>) -> Result<(), Failure> {
        let receipt = render(&order.body).or_reject()?;
        // A message's id may hold any character, so it cannot name a file.
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one(order.id());
        let number = order.body.number;
        // If this fails, the volume is gone or full, and the next order would fail too.
        self.store(&format!(".{number}-{id:x}.draft"), &format!("{number}.txt"), &receipt)
            .await
            .or_unavailable()?;
        tracing::info!(order = number, "receipt written");
        Ok(())
    }
}

impl Receipts {
    /// The file is on disk on return, since the message is deleted next.
    async fn store(&self, draft_name: &str, name: &str, text: &str) -> io::Result<()> {
        let draft = self.folder.join(draft_name);
        let mut file = fs::File::create(&draft).await?;
        file.write_all(text.as_bytes()).await?;
        file.flush().await?;
        file.sync_all().await?;

        // A rename shows the whole receipt or none of it, and a repeat only replaces it with itself.
        fs::rename(&draft, self.folder.join(name)).await?;
        fs::File::open(&self.folder).await?.sync_all().await
    }
}

fn render(order: &PaidOrder) -> Result<String, Failure> {
    if order.lines.is_empty() {
        return Err("the order has no lines".into());
    }
    let (mut receipt, mut total) = (format!("Order {}\n", order.number), 0_u64);
    for line in &order.lines {
        let cents = line.cents.checked_mul(line.quantity).ok_or("a line's price is too large")?;
        total = total.checked_add(cents).ok_or("the total is too large")?;
        let product = line.product.replace(char::is_control, " ");
        writeln!(receipt, "{} x {product}: {}", line.quantity, money(cents))?;
    }
    writeln!(receipt, "Total: {}", money(total))?;
    Ok(receipt)
}

fn money(cents: u64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}
