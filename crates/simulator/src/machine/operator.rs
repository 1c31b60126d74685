//! What an operator does and sees. Every command that does not come through a connection is in this file.

use weirmq_core::settings::{ApplyTo, PolicyKind, PolicySpec, Subject};
use weirmq_core::{
    Actor, Answer, BindingRequest, CommandError, ConfirmError, Confirmation, Declaration, Error, ExchangeDeclaration,
    Hub, JobId, JobReport, JobRequest, KeyControls, Patterns, Queue, RequestId, TraceCursor, TraceQuery, TraceResult,
    TraceSettings, Urgency, User, VhostSpec,
};
use weirmq_engine::Driver;
use weirmq_wire::{Table, TableBuf};

use super::Machine;

const VHOST: &str = "/";

fn open_to_guest(hub: &mut Hub, name: &str) {
    let vhost = hub.put_vhost(VhostSpec { name: name.to_owned(), ..VhostSpec::default() });
    let [configure, write, read] = [".*"; 3].map(str::to_owned);
    hub.set_permission(vhost, "guest", Some(Patterns { configure, write, read })).unwrap();
}

/// Adds the user `guest` and the vhost `/`.
pub fn add_guest(hub: &mut Hub) {
    hub.set_user("guest", Some(User::default()));
    open_to_guest(hub, VHOST);
}

impl Machine {
    /// Adds a vhost in which `guest` may do everything.
    pub fn add_vhost(&mut self, name: &str) {
        self.hold(|driver| open_to_guest(driver.broker_mut().hub_mut(), name));
    }

    /// A queue of the vhost `/`.
    pub fn queue(&self, name: &str) -> Option<&Queue> {
        let hub = self.broker().hub();
        hub.queue(hub.vhost_named(VHOST).ok()?.queue(name).ok()?)
    }

    /// Declares a durable queue.
    pub fn declare_queue(&mut self, name: &str, arguments: Table<'_>) {
        let declaration = Declaration { name, durable: true, arguments, ..Declaration::default() };
        self.command(|hub, actor| hub.declare_queue(actor, declaration).map(drop)).unwrap();
    }

    /// Declares a durable exchange.
    pub fn declare_exchange(&mut self, name: &str, kind: &str, arguments: Table<'_>) {
        let declaration =
            ExchangeDeclaration { name, kind, durable: true, auto_delete: false, internal: false, arguments };
        self.command(|hub, actor| hub.declare_exchange(actor, declaration)).unwrap();
    }

    /// Adds a binding.
    pub fn bind(&mut self, request: BindingRequest<'_>) {
        self.command(|hub, actor| hub.bind(actor, request)).unwrap();
    }

    /// Sets the policy for one queue or exchange, or removes it if the definition is empty.
    pub fn set_policy(&mut self, subject: Subject, name: &str, definition: TableBuf) {
        let apply_to = if subject == Subject::Queue { ApplyTo::Queues } else { ApplyTo::Exchanges };
        let is_empty = definition.as_table().is_empty();
        let policy =
            (!is_empty).then(|| PolicySpec { pattern: format!("^{name}$"), apply_to, priority: 0, definition });
        self.command(|hub, actor| hub.set_policy(actor.vhost, PolicyKind::User, name, policy)).unwrap();
    }

    /// The definition that [`set_policy`](Self::set_policy) has left for this name.
    pub(crate) fn policy(&self, name: &str) -> Option<&TableBuf> {
        let policies = self.broker().hub().vhost_named(VHOST).unwrap().policies(PolicyKind::User);
        policies.get(name).map(|policy| &policy.spec.definition)
    }

    /// Pauses or resumes a queue.
    pub fn set_paused(&mut self, queue: &str, paused: bool) {
        self.command(|hub, actor| hub.control_queue(actor, queue, |controls| controls.paused = paused)).unwrap();
    }

    /// Changes the controls of one key of a fair queue.
    pub fn control_key(&mut self, queue: &str, key: &str, edit: impl FnOnce(&mut KeyControls)) {
        self.command(|hub, actor| hub.control_key(actor, queue, key.as_bytes(), edit)).unwrap();
    }

    /// Deletes a queue, whatever it holds.
    pub fn delete_queue(&mut self, name: &str) {
        self.command(|hub, actor| hub.delete_queue(actor, name, Default::default())).unwrap();
    }

    /// Turns the trace on, or off.
    pub fn set_trace(&mut self, settings: Option<TraceSettings>) {
        self.command(|hub, actor| hub.set_trace(actor.vhost, settings)).unwrap();
    }

    /// One page of an id's story, unless the broker has to make room first.
    pub fn try_search_trace(&mut self, id: &str, limit: usize, from: TraceCursor) -> Option<TraceResult> {
        let begun = self.command(|hub, actor| {
            hub.begin_try(RequestId(0));
            Ok((hub.try_search_trace(actor.vhost, TraceQuery { id: id.as_bytes(), from, limit })?, actor))
        });
        let (mut search, actor) = match begun {
            Ok(begun) => begun,
            Err(CommandError::Wait(_)) => return None,
            Err(CommandError::Refused(error)) => panic!("{error}"),
        };
        while let Some(page) = search.next_page(self.broker().hub(), actor) {
            let items = page.read.as_ref().map_or(Vec::new(), |read| match self.storage.read(read).unwrap() {
                Answer::Items(items) => items,
                other => panic!("{other:?}"),
            });
            search.take(page, items);
        }
        Some(search.finish(self.broker().hub(), actor))
    }

    /// Sends up to so many of a queue's first messages back to where they died.
    pub fn replay(&mut self, queue: &str, limit: usize) {
        self.move_messages(queue, limit, true);
    }

    /// Drops up to so many of a queue's first messages.
    pub fn discard(&mut self, queue: &str, limit: usize) {
        self.move_messages(queue, limit, false);
    }

    fn move_messages(&mut self, queue: &str, limit: usize, replays: bool) {
        let request = JobRequest { replays, limit: Some(limit as u64), ..self.replay_request(queue) };
        if let Err(error) = self.start_job(request) {
            assert!(error.text.contains("running jobs"), "{error}");
        }
    }

    /// A request to replay all of a queue, at once.
    pub fn replay_request(&self, queue: &str) -> JobRequest {
        JobRequest {
            vhost: self.broker().hub().vhost_named(VHOST).unwrap().id(),
            user: "guest".to_owned(),
            queue: queue.to_owned(),
            replays: true,
            to: None,
            filter: Box::new(|_, _| true),
            filter_parses: false,
            filter_text: String::new(),
            takes_kept: false,
            positions: None,
            offsets: None,
            limit: None,
            rate: None,
            dry_run: false,
        }
    }

    /// Starts a replay or a discard.
    pub fn start_job(&mut self, request: JobRequest) -> Result<JobId, Error> {
        self.hold(|driver| driver.broker_mut().start_job(request))
    }

    /// Has a dry run carried out.
    pub fn confirm_job(&mut self, id: JobId) -> Result<JobId, ConfirmError> {
        let seen = self.broker().jobs().find(|report| report.id == id).ok_or(ConfirmError::Expired)?.clone();
        let vhost = self.broker().hub().vhost_named(VHOST).unwrap().id();
        let JobReport { name, user, queue, replays, .. } = &seen;
        let confirmation = Confirmation { preview: name, vhost, user, queue, replays: *replays, rate: None };
        self.hold(|driver| driver.broker_mut().confirm_job(confirmation))
    }

    /// Ends a job early.
    pub fn cancel_job(&mut self, id: JobId) {
        self.hold(|driver| driver.broker_mut().cancel_job(id));
    }

    /// Whether the open batch has any records.
    pub fn has_open_records(&self) -> bool {
        self.broker().urgency() != Urgency::Never
    }

    /// Has the open batch synced now, if it has any records. Returns whether it has.
    pub fn want_sync(&mut self) -> bool {
        let has_records = self.is_running() && self.has_open_records();
        if has_records {
            self.command(|hub, _| hub.await_sync());
        }
        has_records
    }

    /// Asks for a checkpoint.
    pub fn want_checkpoint(&mut self) {
        self.hold(Driver::want_checkpoint);
    }

    /// Whether a checkpoint is under way.
    pub fn is_checkpointing(&self) -> bool {
        self.driver.is_checkpointing()
    }

    /// Begins a clean stop.
    pub fn stop(&mut self) {
        self.hold(Driver::stop);
    }

    /// Acts on the vhost `/`, in one hold of the lock.
    pub fn command<T>(&mut self, act: impl FnOnce(&mut Hub, Actor<'static>) -> T) -> T {
        self.command_in(VHOST, act)
    }

    /// Acts on a vhost, in one hold of the lock.
    pub fn command_in<T>(&mut self, vhost: &str, act: impl FnOnce(&mut Hub, Actor<'static>) -> T) -> T {
        self.hold(|driver| {
            let hub = driver.broker_mut().hub_mut();
            let actor = Actor::system(hub.vhost_named(vhost).unwrap().id());
            act(hub, actor)
        })
    }
}
