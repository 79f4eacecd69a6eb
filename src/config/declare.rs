//! Declaring a settings key once, for the struct, the builder, the file and the checks.

/// Declares a struct of settings.
///
/// ```text
/// settings! {
///     struct QueueSettings {
///         // Fields that are not keys, as `name: Type = default;`.
///     }
///
///     keys, with builder methods in queue_methods! {
///         /// The documentation of the builder method.
///         visibility_timeout: Option<Duration> = None,
///             fn(timeout: Duration) => Some(timeout),
///             check within(SECOND..=TWELVE_HOURS),
///             check whole_seconds;
///     }
/// }
/// ```
///
/// The field, the key in the file and the builder method all have the same name. Each clause after
/// the default is optional, and they come in this order:
///
/// | Clause | Meaning |
/// |---|---|
/// | `fn(parameters) => value` | The builder method. Without it, only the file can set the key |
/// | `read function` | Reads the key with `function(table, key, &mut field)`, not by [`FromToml`](super::FromToml) |
/// | `check function(arguments)` | Calls `function(key, &field, arguments)`. A key may have several |
///
/// The struct gets `Default`, `KEYS`, `read_keys` and `check_keys`. The builder methods go into the
/// named macro, because several builders may need them. Call it in the builder's `impl`, with the name
/// of the builder's field that holds the struct.
macro_rules! settings {
    (
        $(#[$struct_attribute:meta])*
        struct $name:ident {
            $($(#[$field_attribute:meta])* $field:ident: $field_type:ty = $field_default:expr;)*
        }

        keys, with builder methods in $methods:ident! {$(
            $(#[$doc:meta])*
            $key:ident: $type:ty = $default:expr
            $(, fn($($parameter:ident: $parameter_type:ty),+) => $value:expr)?
            $(, read $read:path)?
            $(, check $check:ident $(($($argument:expr),+))?)*;
        )+}
    ) => {
        $(#[$struct_attribute])*
        #[derive(Debug, Clone)]
        pub(crate) struct $name {
            $($(#[$field_attribute])* pub $field: $field_type,)*
            $(pub $key: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $field_default,)* $($key: $default,)+ }
            }
        }

        impl $name {
            pub const KEYS: &[&str] = &[$(stringify!($key)),+];

            /// Sets each key that the table has.
            pub fn read_keys(
                &mut self,
                table: &mut $crate::config::TableReader<'_>,
            ) -> Result<(), $crate::record::Error> {
                $($crate::config::settings!(@reader $($read)?)(table, stringify!($key), &mut self.$key)?;)+
                Ok(())
            }

            /// Checks each key by itself.
            pub fn check_keys(&self) -> $crate::config::Checked {
                $($($check(stringify!($key), &self.$key $($(, $argument)+)?)?;)*)+
                Ok(())
            }
        }

        macro_rules! $methods {
            ($holder:ident) => {$(
                $crate::config::settings! {
                    @method $(#[$doc])* $holder.$key $(($($parameter: $parameter_type),+) => $value)?
                }
            )+};
        }
        #[allow(unused_imports, reason = "a builder in the same file needs no import")]
        pub(crate) use $methods;
    };

    (@reader) => { $crate::config::TableReader::set };
    (@reader $read:path) => { $read };

    (@method $(#[$doc:meta])* $holder:ident.$key:ident) => {};
    (@method $(#[$doc:meta])* $holder:ident.$key:ident($($parameter:ident: $type:ty),+) => $value:expr) => {
        $(#[$doc])*
        pub fn $key(mut self, $($parameter: $type),+) -> Self {
            self.$holder.$key = $value;
            self
        }
    };
}

pub(crate) use settings;
