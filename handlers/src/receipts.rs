//! Writes a receipt for each paid order: a handler to copy.
//!
//! It shows the three habits that a consumer needs. It rejects what can never pass. It says when the
//! fault is its dependency's. And it can run twice for one order, since delivery is at least once.

use std::fmt::Write;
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

        // If no file can be made, the volume is gone or full, and the next order would fail too.
        let draft = self.folder.join(format!(".{}-{}.draft", order.body.number, order.id()));
        let mut file = fs::File::create(&draft).await.or_unavailable()?;
        file.write_all(receipt.as_bytes()).await?;
        file.flush().await?;
        file.sync_all().await?;

        // A rename shows the whole receipt or none of it, and a repeat only replaces it with itself.
        fs::rename(&draft, self.folder.join(format!("{}.txt", order.body.number))).await?;
        tracing::info!(order = order.body.number, "receipt written");
        Ok(())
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
