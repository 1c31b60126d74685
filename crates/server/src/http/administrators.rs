//! Keeping at least one user who can manage the others.

use weirmq_core::{Hub, User};

use super::refusals::Coded;
use super::{Call, Problem, Tag};

fn can_administer(user: &User) -> bool {
    Tag::Administrator.is_held_by(user) && user.password_hash.is_some()
}

impl Call {
    /// Refuses a change after which no administrator could log in, unless it is forced.
    /// It takes the tag, the password or the account from those users for whom `is_demoted` holds.
    pub(super) fn keep_an_administrator(&self, hub: &Hub, is_demoted: impl Fn(&str) -> bool) -> Result<(), Problem> {
        // Whoever asks is one, unless another request has just changed that.
        let stays = |(name, user): (&String, &User)| can_administer(user) && !is_demoted(name);
        if self.flag("force") || hub.users().get_key_value(&self.name).into_iter().chain(hub.users()).any(stays) {
            return Ok(());
        }
        let Some((last, _)) = hub.users().iter().find(|(_, user)| can_administer(user)) else { return Ok(()) };
        let reason = format!(
            "'{last}' is the last administrator who can log in; make another first, or add ?force=true to the request"
        );
        Err(Problem::conflict(Coded::new("last_administrator", [("user", last)]), reason))
    }
}
