//! Limits on following a file's references, which can form a circle or multiply without end.

use std::cell::Cell;

use serde_json::Value;

use crate::source::admin::import::ImportResult;

const MAX_DEPTH: usize = 128;
const MAX_WEIGHT: usize = 128 << 20;

#[derive(Default)]
pub(super) struct ExpansionBudget {
    depth: Cell<usize>,
    spent: Cell<usize>,
}

impl ExpansionBudget {
    /// Takes one step down, and pays for what it makes.
    pub fn step(&self, work: impl FnOnce() -> ImportResult<Value>) -> ImportResult<Value> {
        if self.depth.get() == MAX_DEPTH {
            return Err(format!("a value refers to itself, or references are nested over {MAX_DEPTH} deep"));
        }
        self.depth.set(self.depth.get() + 1);
        let value = work()?;
        self.depth.set(self.depth.get() - 1);
        self.spend(weight(&value))?;
        Ok(value)
    }

    pub fn spend(&self, bytes: usize) -> ImportResult<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > MAX_WEIGHT {
            return Err("its references expand to over 128 MiB".into());
        }
        Ok(())
    }
}

/// About how many bytes of memory a value takes.
pub(super) fn weight(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(map) => map.iter().map(|(key, value)| key.len() + weight(value)).sum(),
        _ => 0,
    };
    size_of::<Value>() + inside
}
