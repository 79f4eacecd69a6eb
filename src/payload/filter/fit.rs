//! How well a record fits a pattern, and the slips that can stand between them.

use std::fmt;

#[derive(Debug, Clone, Copy)]
pub(super) enum Fit<'a> {
    Yes,
    /// It would match, or might, but for a slip at this path of the pattern.
    Nearly(Slip<'a>, &'a [String]),
    No,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Slip<'a> {
    /// The record spells the key so.
    Spelling(&'a str),
    Quotes,
    EncodedTwice,
    NoLeaf,
    Unreadable,
    WholeAttribute,
    /// An envelope has the field under this name.
    AttributeField(&'static str),
}

impl<'a> Fit<'a> {
    pub fn of(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }

    pub fn is_yes(self) -> bool {
        matches!(self, Self::Yes)
    }

    /// The better of the two.
    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        if self.is_yes() {
            return self;
        }
        match (self, other()) {
            (Self::No, other) | (_, other @ Self::Yes) => other,
            _ => self,
        }
    }

    /// The fit, given that it took overlooking this slip.
    pub fn despite(self, slip: Slip<'a>, path: &'a [String]) -> Self {
        if self.is_yes() { Self::Nearly(slip, path) } else { self }
    }

    /// The best of them.
    pub fn any(fits: impl IntoIterator<Item = Self>) -> Self {
        let mut best = Self::No;
        for fit in fits {
            best = best.or(|| fit);
            if best.is_yes() {
                break;
            }
        }
        best
    }

    /// The worst of them.
    pub fn all(fits: impl IntoIterator<Item = Self>) -> Self {
        let mut worst = Self::Yes;
        for fit in fits {
            match fit {
                Self::No => return fit,
                _ if worst.is_yes() => worst = fit,
                _ => {}
            }
        }
        worst
    }
}

impl Slip<'_> {
    /// Whether mending the filter would end it, as opposed to mending the producer.
    pub fn is_in_pattern(self) -> bool {
        !matches!(self, Self::EncodedTwice | Self::Unreadable)
    }
}

/// This goes into logs, so it never quotes a value.
impl fmt::Display for Slip<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spelling(key) => return write!(f, "the record spells the key {key:?}"),
            Self::Quotes => "one of the filter and the record has a number or a boolean in quotes",
            Self::EncodedTwice => "the record has JSON inside a string, so it was encoded twice",
            Self::NoLeaf => "the record has an object, and `exists` finds only plain values",
            Self::Unreadable => {
                "the JSON cannot be read: it is damaged, compressed, not UTF-8, out of range or nested too deep"
            }
            Self::WholeAttribute => r#"an SNS envelope has an attribute's value under "Value""#,
            Self::AttributeField(name) => return write!(f, "an SNS envelope has that under {name:?}"),
        })
    }
}
