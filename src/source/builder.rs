//! What every source's builder has.

use super::MappingSettings;

/// Any source with its settings, such as a [`Queue`](crate::Queue) or a [`CustomSource`](crate::CustomSource).
#[derive(Debug, Clone)]
pub struct Mapping(pub(crate) MappingSettings);

/// Gives a builder the methods for the shared keys, and a conversion to [`Mapping`].
///
/// The builder has two fields: `shared` holds the shared settings, and `source` its own, which
/// `$into_config` makes an `Arc<dyn SourceConfig>` of.
macro_rules! mapping_builder {
    ($builder:ident) => {
        $crate::source::mapping_builder!($builder, std::sync::Arc::new);
    };
    ($builder:ident, $into_config:path) => {
        // The module keeps these imports, which the methods' signatures need, out of the caller's module.
        mod shared_keys {
            use std::time::Duration;

            use $crate::config::{Backoff, OnExhausted, shared_methods};
            use $crate::source::{Mapping, MappingSettings};

            use super::$builder;

            /// The settings that every source has.
            impl $builder {
                shared_methods!(shared);

                /// Adds a filter in Lambda's pattern language. Records that match none are discarded.
                pub fn filter(mut self, pattern: impl Into<String>) -> Self {
                    self.shared.filters.push(pattern.into());
                    self
                }
            }

            impl From<$builder> for Mapping {
                fn from(builder: $builder) -> Self {
                    Self(MappingSettings { shared: builder.shared, source: $into_config(builder.source) })
                }
            }
        }
    };
}

pub(crate) use mapping_builder;
