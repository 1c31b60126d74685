//! How an owner says that its state is not what it must be. The simulator asks after every step.

/// The first broken invariant, in words.
pub(crate) type Checked = Result<(), String>;

/// Returns the description from the enclosing check unless the condition holds.
macro_rules! invariant {
    ($holds:expr, $($broken:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($broken)*));
        }
    };
}

pub(crate) use invariant;
