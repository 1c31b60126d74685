//! Checks that return an error, so that a history can be reported with its seed.

/// The outcome of a check. The error says which promise is broken.
pub type Checked = Result<(), String>;

/// Returns the formatted message as an error unless the condition holds.
#[macro_export]
macro_rules! promise {
    ($holds:expr, $($broken:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($broken)*));
        }
    };
}
