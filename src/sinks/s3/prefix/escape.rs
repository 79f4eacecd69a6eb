//! Keeping text inside its part of a key.

/// The longest name of a file, so that an archive can be copied to a disk.
const MAX_VALUE: usize = 255;
/// Readers take this for a missing value, and pyarrow does so however it is escaped.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Adds a record's value, percent-encoded as Hive does it. It can neither end its folder, nor name `.` or `..`.
pub(in crate::sinks::s3) fn push_escaped(key: &mut String, value: &str) -> Result<(), &'static str> {
    if value.is_empty() {
        return Err("is empty");
    }
    if value == HIVE_NULL {
        return Err("is Hive's mark for null");
    }
    let start = key.len();
    let starts_folder = key.is_empty() || key.ends_with('/');
    for (place, character) in value.char_indices() {
        let is_safe = match character {
            '.' => place > 0,
            // Hive, Athena and pyarrow skip a folder whose name starts with one.
            '_' => place > 0 || !starts_folder,
            _ => character == '-' || character.is_alphanumeric(),
        };
        if is_safe {
            key.push(character);
        } else {
            key.extend(character.encode_utf8(&mut [0; 4]).bytes().map(percent_encoding::percent_encode_byte));
        }
        if key.len() - start > MAX_VALUE {
            return Err("is over 255 bytes once it is escaped");
        }
    }
    Ok(())
}

/// What is wrong with a prefix that the operator has written, as far as it goes.
pub(super) fn flaw_in(prefix: &str) -> Option<&'static str> {
    if prefix.contains(char::is_control) {
        return Some("a key cannot have a control character");
    }
    let mut whole_folders = prefix.rsplit('/').skip(1);
    let is_odd = whole_folders.any(|folder| matches!(folder, "" | "." | ".."));
    is_odd.then_some("a folder's name cannot be empty, `.` or `..`")
}
